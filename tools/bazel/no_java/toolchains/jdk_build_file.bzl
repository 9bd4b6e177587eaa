"""Steptare builds no Java, so there is no JDK to describe."""

JDK_BUILD_TEMPLATE = ""
