"""The name of a wheel, which is also that of its module, and its version."""

import keyword
import re
import sys

from packaging.version import InvalidVersion, Version

from enginemill.core.errors import InputError

# In the standard library of some Python from 3.10 on, though perhaps not of this one.
_OTHER_PYTHONS = """
    aifc annotationlib asynchat asyncore audioop binhex cgi cgitb chunk compression crypt distutils
    imghdr imp lib2to3 mailcap msilib nis nntplib ossaudiodev pipes profiling smtpd sndhdr spwd
    sunau telnetlib test uu xdrlib
"""
# The modules and distributions that a wheel's environment holds, or that made the wheel.
_NEIGHBOURS = """
    coloredlogs cuda cuda_bindings enginemill flatbuffers google humanfriendly mako markupsafe
    ml_dtypes mpmath numpy onnx onnxruntime packaging pip pkg_resources platformdirs protobuf pycuda
    pytools setuptools siphash24 sitecustomize sympy typing_extensions usercustomize wheel
"""
_FAMILIES = r"(openvino(_telemetry)?|tensorrt(_rtx)?(_cu1\d)?(_bindings|_libs)?)"
_LONGEST = 100


def module_name(model: str, given: str | None) -> str:
    """A name that the user gave is refused if it will not do. The model's own is adapted."""
    if given is None:
        name = re.sub(r"[^A-Za-z0-9]+", "_", model)[:_LONGEST].strip("_") or "model"
        name = f"model_{name}" if name[0].isdigit() else name
        return f"{name}_engine" if _clash(name) else name
    name = re.sub(r"[-_.]+", "_", given)
    if len(name) > _LONGEST or not re.fullmatch(r"[A-Za-z](\w*[A-Za-z0-9])?", name, re.ASCII):
        raise InputError(
            f"--name '{given}' cannot name a wheel and its module. Use up to {_LONGEST} ASCII "
            "letters, digits and '_', starting with a letter and not ending with '_'."
        )
    if clash := _clash(name):
        raise InputError(f"--name '{given}' {clash}. Choose another, such as '{name}_engine'.")
    return name


def _clash(name: str) -> str | None:
    # pip, and the file systems of Windows and macOS, ignore case.
    lower = name.lower()
    if keyword.iskeyword(name):
        return "is a Python keyword, so it cannot be imported"
    if lower in {*map(str.lower, sys.stdlib_module_names), *_OTHER_PYTHONS.split()}:
        return "is a module of Python's standard library"
    if lower in _NEIGHBOURS.split() or re.fullmatch(_FAMILIES, lower):
        return "is the name of a package that the wheel is installed beside"
    return None


def parse_version(given: str) -> Version:
    try:
        return Version(given)
    except InvalidVersion:
        raise InputError(
            f"--wheel-version '{given}' is not a version that pip accepts. Write it as in 1.2.0, "
            "1.2.0rc1 or 1.2.0+int8."
        ) from None
