"""Steptare builds no Java, so no JDK is looked for."""

def local_java_repository(**_kwargs):
    pass
