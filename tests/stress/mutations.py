"""Small random changes to bytes, to JSON and to protobuf messages."""

import copy
import math

BAIT = "graphnet_bait"  # Nothing may import or open what a file calls by this name.

_INTEGERS = [0, 1, 2, 3, 7, 100, -1, -2, -(2**31), 10**9, 2**31, 10**12, 2**63 - 1, -(2**63)]
_FLOATS = [0.0, 0.5, -0.5, 1e-300, 1e30, 1e308, math.inf, math.nan]
_TEXTS = ["", " ", "x", "auto", "a.b", "a/b", "$index", "$index / 0", "\0", "\n", "é" * 300]
_TEXTS += [BAIT, f"{BAIT}.csv", f"__import__('{BAIT}') + $index"]
_ODD = [*_INTEGERS, *_FLOATS, *_TEXTS, 10**30, "\ud800", None, True, False]
_ODD += [[], {}, [[]], [1] * 70, [1, [2]], {"name": BAIT}, {"": 0}]


def extreme(choose):
    """A number, or a list of them."""
    number = choose.choice(choose.choice([_INTEGERS, _INTEGERS, _FLOATS, [10**30, 10**400]]))
    return choose.choice([number] * 5 + [[number], [1, number], [[0, number]]])


def mutated_bytes(choose, content):
    content = bytearray(content)
    for _ in range(choose.choice([1, 1, 2, 5])):
        # Headers come first, and matter most.
        at = choose.randint(0, min(len(content), choose.choice([16, 256, len(content)])))
        size, source = choose.choice([1, 1, 4, 30]), choose.randint(0, len(content))
        match choose.randrange(6):
            case 0:
                del content[at:]
            case 1:
                del content[at : at + size]
            case 2:
                content[at:at] = content[source : source + size]
            case 3:
                content[at : at + size] = choose.choice([b"\0", b"\xff", b"9"]) * size
            case _:
                content[at : at + size] = choose.randbytes(size)
    return bytes(content)


def mutated_json(choose, document, words=()):
    """`words` are further texts that mean something in such a document."""
    document = copy.deepcopy(document)
    for _ in range(choose.choice([1, 1, 1, 2, 3])):
        if not (places := list(_places(document))):
            break
        (holder, key), (other, other_key) = choose.choice(places), choose.choice(places)
        old, borrowed = holder[key], copy.deepcopy(other[other_key])
        alike = [each[at] for each, at in places if type(each[at]) is type(old)]
        match choose.randrange(8), old:
            case 0, _:
                del holder[key]
            case 1, _ if isinstance(holder, list):
                holder.insert(key, copy.deepcopy(old))
            case 1, _:
                holder[str(choose.choice([other_key, *words[:1]]))] = borrowed
            case 2, _:
                holder[key] = copy.deepcopy(choose.choice(alike))
            case 3 | 4 | 5, int() | float() if not isinstance(old, bool):
                holder[key] = choose.choice(_INTEGERS + _FLOATS * isinstance(old, float))
            case 3 | 4 | 5, str():
                holder[key] = choose.choice(choose.choice([words or alike, alike, _TEXTS]))
            case _:
                holder[key] = copy.deepcopy(choose.choice([*_ODD, borrowed]))
    return document


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def mutate_message(choose, message, words):
    """Sets, clears or repeats one field somewhere in it. A field that is unset may be chosen."""
    parts = list(_messages(message))
    part = choose.choice(parts)
    given = [field for field, _ in part.ListFields()]
    field = choose.choice(given if given and choose.random() < 0.85 else part.DESCRIPTOR.fields)
    old = getattr(part, field.name)
    texts = [value for each in parts for _, value in each.ListFields() if isinstance(value, str)]
    if not field.is_repeated:
        if field.message_type or choose.random() < 0.1:
            part.ClearField(field.name)
        else:
            setattr(part, field.name, _scalar(choose, field, old, [words, texts]))
    elif old and (field.message_type or choose.random() < 0.3):
        item = old.pop(choose.randrange(len(old)))
        old.extend([item] * choose.randint(0, 2))
    elif not field.message_type:
        at = choose.randint(0, len(old))
        old[:] = [*old[:at], _scalar(choose, field, b"", [words, texts]), *old[at + 1 :]]


def _messages(message):
    yield message
    for field, value in message.ListFields():
        for each in (value if field.is_repeated else [value]) if field.message_type else ():
            yield from _messages(each)


def _scalar(choose, field, old, vocabularies):
    match field.type:
        case field.TYPE_STRING:
            return choose.choice(choose.choice([*vocabularies, _TEXTS]))
        case field.TYPE_BYTES:
            number = choose.choice(_INTEGERS).to_bytes(8, "little", signed=True)
            at = choose.randint(0, len(old) // 8) * 8
            return choose.choice([mutated_bytes(choose, old), old[:at] + number + old[at + 8 :]])
        case field.TYPE_FLOAT | field.TYPE_DOUBLE:
            return choose.choice(_FLOATS)
        case field.TYPE_ENUM:
            return choose.choice(field.enum_type.values).number
        case field.TYPE_INT64:
            return choose.choice(_INTEGERS)
    return choose.randrange(30)
