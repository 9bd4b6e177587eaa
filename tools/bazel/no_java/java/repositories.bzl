"""Steptare builds no Java, so these register nothing."""

def rules_java_dependencies():
    pass

# buildifier: disable=unnamed-macro
def rules_java_toolchains():
    pass
