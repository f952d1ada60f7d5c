"""Generates the check that the processor has the instructions which a library uses."""

from collections import defaultdict

from graphnet.codegen.llvm.code import BOOL, I32, I64, POINTER, Function, Value
from graphnet.native.objects import LibraryModule
from graphnet.system import AT_HWCAP, HWCAP_DOT_PRODUCT, PF_DOT_PRODUCT

_EAX, _EBX, _ECX, _EDX = range(4)
# For CPUID's leaf, its subleaf and a register: the bit that tells of each feature.
_CPUID_BITS = {
    (1, 0, _EDX): {"sse2": 26},
    (1, 0, _ECX): {"sse3": 0, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "movbe": 22}
    | {"popcnt": 23, "osxsave": 27, "avx": 28, "f16c": 29},
    (7, 0, _EBX): {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17}
    | {"avx512cd": 28, "avx512bw": 30, "avx512vl": 31},
    (7, 0, _ECX): {"avx512vnni": 11},
    (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5},
    (0x80000001, 0, _ECX): {"lzcnt": 5},
}
_AVX_STATE, _AVX512_STATE = 0x06, 0xE6  # in XCR0: the registers that the system saves

# LLVM has no intrinsic for CPUID, and llvmlite can assemble only for the processor it runs on.
_CPUID_CODE = bytes.fromhex(
    "53"  # push rbx
    "4989d0"  # mov r8, rdx
    "89f8 89f1"  # mov eax, edi; mov ecx, esi
    "0fa2"  # cpuid
    "418900 41895804 41894808 4189500c"  # store eax, ebx, ecx and edx from [r8] on
    "5b c3"  # pop rbx; ret
)


def is_supported(module: LibraryModule, code: Function) -> Value:
    """In a virtual machine CPUID takes many microseconds, so the first yes is remembered."""
    platform = module.platform
    if platform.architecture == "x86_64":
        module.definitions.append("@is_supported = internal global i32 0")
        with code.when(_remembered(code).equals(0)):
            check = module.add("check", _x86_check(module), runs_anywhere=True)
            found = code.call(BOOL, check).convert(I32)
            code.do(f"store atomic {found}, ptr @is_supported monotonic, align 4")
        return _remembered(code).differs(0)
    if "dotprod" not in platform.options or platform.system == "macos":
        return code.constant(BOOL, True)
    if platform.system == "windows":
        feature = code.constant(I32, PF_DOT_PRODUCT)
        return code.call(I32, "IsProcessorFeaturePresent", feature).differs(0)
    return (code.call(I64, "getauxval", code.integer(AT_HWCAP)) & HWCAP_DOT_PRODUCT).differs(0)


def _remembered(code: Function) -> Value:
    return code.emit(I32, "load atomic i32, ptr @is_supported monotonic, align 4")


def _x86_check(module: LibraryModule) -> Function:
    text = "".join(f"\\{byte:02x}" for byte in _CPUID_CODE)
    module.definitions.append(
        "define internal x86_64_sysvcc void @cpuid(i32, i32, ptr) naked #1 "
        f'prologue [{len(_CPUID_CODE)} x i8] c"{text}" {{ unreachable }}'
    )
    code, features = Function(BOOL), set(module.platform.features)
    features |= {"osxsave"} if "avx" in features else set()
    registers = code.emit(POINTER, "alloca [4 x i32]")

    def cpuid(leaf: int, subleaf: int, register: int) -> Value:
        code.do(f"call x86_64_sysvcc void @cpuid(i32 {leaf}, i32 {subleaf}, {registers})")
        return registers.at(I32, register).load(I32)

    def require(bits: Value, wanted: int) -> None:
        code.return_if((bits & wanted).differs(wanted), code.constant(BOOL, False))

    place_of = {name: place for place, bits in _CPUID_BITS.items() for name in bits}
    masks = defaultdict[tuple[int, int, int], int](int)
    for feature in features:
        masks[place_of[feature]] |= 1 << _CPUID_BITS[place_of[feature]][feature]
    for place, mask in sorted(masks.items()):
        if place[0] == 7:  # A processor that lacks a leaf answers with another one's bits.
            code.return_if(cpuid(0, 0, _EAX) < 7, code.constant(BOOL, False))
        require(cpuid(*place), mask)
    if "avx" in features:
        # macOS turns the state of AVX-512 on at its first use.
        has_wide_state = "avx512f" in features and module.platform.system != "macos"
        state = code.call(I64, "llvm.x86.xgetbv", code.constant(I32, 0))
        require(state, _AVX512_STATE if has_wide_state else _AVX_STATE)
    code.finish(code.constant(BOOL, True))
    return code
