"""Writes api.md from the docstrings: `make api`. A test fails if that page is out of date."""

import inspect
import re
from pathlib import Path

import distkern
from distkern.sums.problem import Method

PAGE = Path(__file__).with_name("api.md")
SECTIONS = {
    "kernels": "Kernels",
    "sums": "Sums",
    "density": "Densities",
    "discrepancy": "Discrepancy",
    "coresets": "Coresets",
    "quadrature": "Quadrature",
    "spectral": "Spectra",
    "fourier": "Sparse Fourier series",
    "data": "Data",
    "checks": "Warnings",
}


def signature(function):
    if inspect.isclass(function) and issubclass(function, BaseException):
        return ""
    parameters = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(function).parameters.values()
        if p.name not in ("self", "cls")
    ]
    return str(inspect.Signature(parameters))


def markdown(docstring):
    """NumPy's sections as lists, and its examples as code."""
    summary, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(docstring), flags=re.MULTILINE)
    parts = [summary.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{body.strip()}\n```")
        elif title in ("Parameters", "Attributes"):
            entries = re.findall(r"^(\S.*)\n((?:    .*\n?)*)", body + "\n", flags=re.MULTILINE)
            parts.append(f"{title}:\n\n" + "\n".join(f"- `{name}`: {' '.join(text.split())}" for name, text in entries))
        else:
            parts.append(f"{title}: {body.strip()}")
    return "\n\n".join(parts)


def members(cls):
    """The documented public methods and properties. A kernel's are for the library's own use."""
    for name, member in inspect.getmembers(cls):
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        ours = getattr(function, "__module__", "") or ""
        if (
            not name.startswith("_")
            and inspect.isroutine(function)
            and ours.startswith("distkern")
            and function.__doc__
        ):
            yield name + (signature(member) if function is member else ""), inspect.unwrap(function).__doc__


def render():
    parts = [
        "# API reference\n\nGenerated from the docstrings by `make api`. Every name is in `import distkern as dk`."
    ]
    public = [getattr(distkern, name) for name in distkern.__all__ if not name.startswith("_")]
    for package, title in SECTIONS.items():
        parts.append(f"## {title}")
        for item in sorted((i for i in public if i.__module__.split(".")[1] == package), key=inspect.isclass):
            parts += [f"### {item.__name__}", f"`{item.__name__}{signature(item)}`", markdown(item.__doc__)]
            if inspect.isclass(item) and package != "kernels" and not issubclass(item, Method):
                parts += [f"**`.{name}`** {markdown(docstring)}" for name, docstring in members(item)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
