"""The processors and systems that a library can be written for, and their names."""

import re
from typing import NamedTuple

from graphnet.codegen.llvm.target import Target, host_target
from graphnet.errors import ModelFileError, suggest
from graphnet.files import LIBRARY_SYSTEMS
from graphnet.system import SYSTEM

_V2 = ("sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt")
_V3 = (*_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")


class Processor(NamedTuple):
    architecture: str
    features: tuple[str, ...]  # in LLVM's words
    options: tuple[str, ...] = ()  # the further features that kernels can use


PROCESSORS = {
    "x86-64": Processor("x86_64", ("sse2",)),
    "x86-64-v2": Processor("x86_64", _V2),
    "x86-64-v3": Processor("x86_64", _V3, ("avxvnni",)),
    "x86-64-v4": Processor("x86_64", _V4, ("avx512vnni", "avx512bf16")),
    "arm64": Processor("aarch64", ("neon",), ("dotprod",)),
    "wasm32": Processor("wasm32", ("simd128", "bulk-memory", "nontrapping-fptoint")),
}

_TRIPLES = {
    "linux": "unknown-linux-gnu",
    "macos": "apple-macosx11.0.0",
    "windows": "w64-windows-gnu",
    "wasm": "unknown-unknown",
}
_USUAL = {"linux": "x86-64-v3", "macos": "arm64", "windows": "x86-64-v3", "wasm": "wasm32"}
# Other tools' words for the same things, and the parts of their triples that say nothing here.
_SYNONYMS = {"aarch64": "arm64", "amd64": "x86-64", "avx2": "x86-64-v3", "avx512": "x86-64-v4"}
_SYNONYMS |= {"darwin": "macos", "macosx": "macos", "mingw32": "windows", "msvc": "windows"}
_FILLERS = {"unknown", "pc", "w64", "apple", "gnu", "musl"}
_WORD = re.compile(r"x86-64(?:-v\d)?|[^-]+")


class Platform(NamedTuple):
    """A processor with its options, and a system: what `--target` names."""

    processor: str
    system: str
    options: tuple[str, ...] = ()
    tuning: str = "generic"  # the processor whose timings LLVM goes by
    is_msvc: bool = False  # An object for Microsoft's linker probes the stack by another routine.

    def __str__(self) -> str:
        system = f"-{self.system}" * (self.system != "wasm") + "-msvc" * self.is_msvc
        return "+".join([self.processor + system, *self.options])

    @property
    def architecture(self) -> str:
        return PROCESSORS[self.processor].architecture

    @property
    def features(self) -> tuple[str, ...]:
        return *PROCESSORS[self.processor].features, *self.options

    @property
    def is_like_host(self) -> bool:
        """Whether this machine's own linker serves."""
        return (self.architecture, self.system) == (host_platform().architecture, SYSTEM)

    @property
    def target(self) -> Target:
        is_x86 = self.architecture == "x86_64"
        system = "pc-windows-msvc" if self.is_msvc else _TRIPLES[self.system]
        return Target.of(
            f"{self.architecture}-{system}",
            "x86-64" if is_x86 else "generic",
            ",".join(f"+{feature}" for feature in self.features),
        )._replace(asks_for_bfloat16="avx512bf16" in self.options)


def host_platform() -> Platform:
    """The best level that this processor has. Only what a library can check for is used."""
    host = host_target()
    if not host.is_x86:
        return Platform("arm64", SYSTEM, ("dotprod",) * host.has("dotprod"), host.cpu)
    name = [name for name, each in PROCESSORS.items() if all(map(host.has, each.features))][-1]
    unused = set() if host.gains_by_bfloat16 else {"avx512bf16"}
    options = (x for x in PROCESSORS[name].options if host.has(x) and x not in unused)
    return Platform(name, SYSTEM, tuple(options), host.cpu)


def platform_for(suffix: str, target: str | None) -> Platform:
    """`target` is PROCESSOR-SYSTEM+OPTION, of which the suffix and this machine fill the gaps."""
    if suffix not in LIBRARY_SYSTEMS:
        raise ModelFileError(
            f"a library's name must end in {', '.join(LIBRARY_SYSTEMS)}, not {suffix!r}."
        )
    processor, system, options = _parsed(target or "")
    implied = LIBRARY_SYSTEMS[suffix]
    system = system or ("wasm" if processor == "wasm32" else implied or SYSTEM)
    if implied not in (None, system):
        suffixes = [each for each, its in LIBRARY_SYSTEMS.items() if its in (None, system)]
        raise ModelFileError(
            f"{suffix} is for {implied}. For {target}, end the name in {' or '.join(suffixes)}."
        )
    is_msvc = suffix == ".o" and "msvc" in (target or "").lower()
    if not (processor or options) and system == SYSTEM:
        return host_platform()._replace(is_msvc=is_msvc)
    processor = processor or _USUAL[system]
    if (processor == "wasm32") != (system == "wasm"):
        raise ModelFileError(f"there is no {processor} library for {system}.")
    for option in set(options) - set(known := PROCESSORS[processor].options):
        raise ModelFileError(f"{processor} has no option {option!r}. {suggest(option, known)}")
    if (processor, system) == ("arm64", "macos"):
        options = ("dotprod",)  # All of Apple's processors have it.
    return Platform(processor, system, options, is_msvc=is_msvc)


def _parsed(target: str) -> tuple[str | None, str | None, tuple[str, ...]]:
    name, *options = target.strip().lower().replace("_", "-").split("+")
    words = {_SYNONYMS.get(word, word) for word in _WORD.findall(name)} - _FILLERS - {"native"}
    for word in words - {*PROCESSORS, *_TRIPLES}:
        advice = suggest(word, [*PROCESSORS, *_TRIPLES])
        raise ModelFileError(f"the target {target!r} has the unknown part {word!r}. {advice}")
    processors, systems = words & set(PROCESSORS), words & set(_TRIPLES)
    if len(processors) > 1 or len(systems) > 1:
        raise ModelFileError(f"a target is one processor and one system, not {target!r}.")
    return min(processors, default=None), min(systems, default=None), tuple(dict.fromkeys(options))
