"""Write api.md from the docstrings of the public names. `make api` runs this."""

import inspect
from pathlib import Path

import fastrl as rl
from fastrl._jit import Struct

PAGE = Path(__file__).with_name("api.md")
MODULES = [
    rl,
    rl.planning,
    rl.envs,
    rl.kernels,
    rl.nn,
    rl.features,
    rl.schedules,
    rl.callbacks,
    rl.plot,
    rl.experiments,
]


def signature(item):
    """The parameters without their annotations, or nothing where a compiled function does not tell them."""
    try:
        parameters = inspect.signature(getattr(item, "py_func", item)).parameters.values()
    except TypeError, ValueError:
        return ""
    shown = [p.replace(annotation=p.empty) for p in parameters if p.name != "self" and not p.name.startswith("_")]
    return str(inspect.Signature(shown))


def members(cls, documented):
    """The methods and properties that have a docstring, except those of a base class that has its own entry."""
    inherited = {name for base in documented if issubclass(cls, base) and base is not cls for name in dir(base)}
    for name in dir(cls):
        owner = next(base for base in cls.__mro__ if name in vars(base)) if hasattr(cls, name) else object
        if name.startswith("_") or hasattr(Struct, name) or not owner.__module__.startswith("fastrl"):
            continue
        member = vars(owner)[name]
        is_code = inspect.isroutine(member) or inspect.isgetsetdescriptor(member) or isinstance(member, property)
        if is_code and member.__doc__ and (name not in inherited or owner is cls):
            member = getattr(cls, name)
            yield name + (signature(member) if callable(member) else ""), inspect.getdoc(member)


def page():
    lines, seen = ["# API reference", "", "Built from the docstrings by `make api`."], []
    for module in MODULES:
        prefix = module.__name__.replace("fastrl", "rl")
        lines += ["", f"## {prefix}", "", inspect.getdoc(module)]
        items = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
        for name, item in items.items():
            if inspect.ismodule(item) or any(item is other for other in seen):
                continue
            seen.append(item)
            is_class = inspect.isclass(item)
            call = signature(item.__init__ if is_class and inspect.isfunction(item.__init__) else item)
            lines += ["", f"### {prefix}.{name}", "", f"`{name}{call}`", "", inspect.getdoc(item) or "", ""]
            for head, text in members(item, filter(inspect.isclass, items.values())) if is_class else ():
                lines.append(f"- `.{head}`: " + text.replace("\n", "\n  ").replace("\n  \n", "\n\n"))
    return "\n".join(lines).replace("\n\n\n", "\n\n").strip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
