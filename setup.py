"""Compiles the sysfs scanner. Everything else about the package is in pyproject.toml."""

from setuptools import setup

setup(cffi_modules=["native/extension.py:builder"])
