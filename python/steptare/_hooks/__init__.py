"""The means to run our code inside other libraries' calls."""
