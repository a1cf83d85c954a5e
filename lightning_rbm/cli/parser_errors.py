"""jsonargparse's account of a wrong option, cut down to one sentence."""

import re

_PLAIN_TYPES = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "str": "text",
    "dict": "a mapping, written '{name: value, other: value}'",
    "list": "a list, written '[a, b]'",
    "collections.abc.Sequence": "a list, written '[64, 16]'",
}


def one_line(message: str) -> str:
    option = ".".join(re.findall(r'Parser key "([^"]+)"', message))
    if "RBMModule" in message and "abstract" in message:
        return "A config sets --model options before any names a model. Put the recipe first."
    if option.startswith("data") and "Unable to load config" in message:
        return "--data takes a YAML file of options. Name your table in --data.path."
    if stray := re.match(r"unrecognized arguments: (\S+)", message, re.IGNORECASE):
        return f"There is no option {stray[1]}. Most start with --model. or --data.; see --help."
    if unknown := re.search(r"(?:Option|accept option) '([^']+)'", message):
        problem = f"There is no option --{'.'.join(filter(None, [option, unknown[1]]))}."
        if model := re.search(r"class_path '([^']+)'", message):
            return f"{problem} To list this model's: lightning fit --model.help {model[1]}"
        return problem
    expected = dict.fromkeys(
        literals or _PLAIN_TYPES[kind]
        for kind, literals in re.findall(
            rf"Expected a (?:<class '({'|'.join(_PLAIN_TYPES)})'>|typing.Literal\[([^]]+)\])",
            message,
        )
    )
    given = re.search(
        r"(?:Got|Given) value: (?:NestedArg\(key='\w+', val=')?(.*?)(?:'\))?$", message, re.M
    )
    if option and expected and given:
        return f"--{option} cannot be {given[1]!r}. It takes {', or '.join(expected)}."
    noise = ("Does not validate", "Subtypes:", "Errors:", "Given value type", "'NoneType'")
    lines = [line.strip().removeprefix("- ") for line in message.splitlines()]
    return " ".join(line for line in lines if line and not any(part in line for part in noise))
