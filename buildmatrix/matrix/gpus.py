"""GPUs by name, and which targets run on them."""

import re
from collections.abc import Iterable

from buildmatrix.errors import suggest
from buildmatrix.matrix.archs import AMD_TARGET, FIRST_AMD_NUMBER, Target, dotted, target_named

# The first name of each capability stands for it in reports.
_NAMES = {
    35: "K40",
    37: "K80",
    50: "GTX750",
    52: "M60 M40 GTX970 GTX980 GTX980Ti",
    53: "JetsonNano JetsonTX1",
    60: "P100",
    61: "P40 P4 GTX1050 GTX1060 GTX1070 GTX1080 GTX1080Ti TitanXp",
    62: "JetsonTX2",
    70: "V100 V100S TitanV",
    72: "JetsonXavier Xavier JetsonAGXXavier",
    75: "T4 T4G GTX1650 GTX1660 RTX2060 RTX2070 RTX2080 RTX2080Ti TitanRTX",
    80: "A100 A30 A800",
    86: "A10 A10G A2 A16 A40 RTX3050 RTX3060 RTX3060Ti RTX3070 RTX3070Ti RTX3080 RTX3080Ti RTX3090 RTX3090Ti "
    "RTXA2000 RTXA4000 RTXA5000 RTXA6000 A4000 A5000 A6000",
    87: "JetsonOrin Orin JetsonAGXOrin JetsonOrinNX JetsonOrinNano",
    89: "L4 L20 L40 L40S RTX4060 RTX4060Ti RTX4070 RTX4070Ti RTX4080 RTX4090 RTX4000Ada RTX5000Ada RTX6000Ada",
    90: "H100 H20 H200 H800 GH200",
    100: "B200 B100 GB200",
    103: "B300 GB300",
    107: "Rubin",
    110: "JetsonThor Thor T4000 T5000",
    120: "RTX5090 RTX5060 RTX5060Ti RTX5070 RTX5070Ti RTX5080 RTXPRO6000",
    121: "GB10 DGXSpark",
}
_AMD_NAMES = {
    "gfx900": "MI25",
    "gfx906": "MI50 MI60 RadeonVII",
    "gfx908": "MI100",
    "gfx90a": "MI250X MI250 MI210",
    "gfx942": "MI300X MI300A MI300 MI308X MI325X",
    "gfx950": "MI355X MI350X",
    "gfx1010": "RX5700XT RX5700",
    "gfx1030": "RX6900XT RX6800 RX6800XT RX6950XT W6800 V620",
    "gfx1031": "RX6700XT RX6750XT",
    "gfx1032": "RX6600 RX6600XT RX6650XT W6600",
    "gfx1100": "RX7900XTX RX7900XT RX7900GRE W7900 W7800",
    "gfx1101": "RX7800XT RX7700XT W7700 V710",
    "gfx1102": "RX7600 RX7600XT W7600 W7500",
    "gfx1103": "780M 760M",
    "gfx1150": "890M 880M",
    "gfx1151": "8060S 8050S StrixHalo",
    "gfx1200": "RX9060XT RX9060",
    "gfx1201": "RX9070XT RX9070 R9700",
}
# The processors that run each generic target, from LLVM's guide to AMDGPU.
_AMD_FAMILIES = {
    "gfx9-generic": "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c",
    "gfx9-4-generic": "gfx942 gfx950",
    "gfx10-1-generic": "gfx1010 gfx1011 gfx1012 gfx1013",
    "gfx10-3-generic": "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036",
    "gfx11-generic": "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153",
    "gfx12-generic": "gfx1200 gfx1201",
}
_ALL_NAMES = _NAMES | {target_named(processor).number: names for processor, names in _AMD_NAMES.items()}
_CAPABILITY_OF = {name: number for number, names in _ALL_NAMES.items() for name in names.split()}
_BY_FOLDED_NAME = {name.lower(): number for name, number in _CAPABILITY_OF.items()}
_DECORATION = re.compile(
    r"\b(amd|instinct|radeon(?! vii)( ai)?( pro)?|oam"
    r"|nvidia|geforce|tesla|pcie|sxm\d?|nvl|hbm\w*|super|generation|\d+\s?gb)\b"
)
_JETSON = frozenset({53, 62, 72, 87, 101})  # 10.1 is Thor, before CUDA 13.0 made it 11.0
ONLY_BESIDE_ARM = _JETSON | {110, 121}
_NEWER_THAN_THE_DEFAULT_TOOLKIT = (107,)
USUAL_GPUS = tuple(name.split()[0] for number, name in _NAMES.items() if number not in _NEWER_THAN_THE_DEFAULT_TOOLKIT)


def capability_of(gpu: str) -> int:
    """Return a GPU's capability: 90 for "H100", "NVIDIA H100 80GB HBM3", "9.0" or "sm_90".

    An AMD GPU has the number of its processor's target.
    Names match exactly, so A10 is not A100. Raises ValueError for an unknown one.
    """
    text = gpu.strip().lower()
    if (amd := AMD_TARGET.fullmatch(text)) and amd[1]:
        return target_named(text).number
    if match := re.fullmatch(r"(?:sm_?)?(?:([1-9]\d?)\.(\d)|([2-9]\d|1\d\d))", text):
        major, minor, undotted = match.groups()
        return int(undotted or major + minor)
    folded = re.sub(r"[\s_-]", "", _DECORATION.sub("", text))
    for name in (folded, f"rtx{folded}"):
        if name in _BY_FOLDED_NAME:
            return _BY_FOLDED_NAME[name]
    raise ValueError(
        f'"{gpu}" is not a known GPU. {suggest(gpu, _CAPABILITY_OF)} A capability such as "8.9" or "gfx942" works too.'
    )


def describe(gpu: str) -> str:
    """Return a GPU with both its name and its capability: "H100 (9.0)"."""
    number = capability_of(gpu)
    is_name = not re.fullmatch(r"(sm_?)?[\d.]+|gfx.*", gpu.strip().lower())
    name = gpu if is_name else _ALL_NAMES.get(number, "").partition(" ")[0]
    capability = _amd_processor(number) if is_amd(number) else dotted(number)
    return f"{name} ({capability})" if name else capability


def is_amd(capability: int) -> bool:
    """Return whether a GPU's or a target's number is AMD's."""
    return capability >= FIRST_AMD_NUMBER


def _amd_processor(capability: int) -> str:
    return f"gfx{capability - FIRST_AMD_NUMBER:x}"


def amd_gpus_for(targets: Iterable[str]) -> list[str]:
    """Return a GPU for each AMD processor that one of these targets is for."""
    names = [name.partition(":")[0] for name in targets if name.startswith("gfx")]
    processors = {each for name in names for each in _AMD_FAMILIES.get(name, name).split() if "generic" not in each}
    return [_AMD_NAMES.get(each, each).split()[0] for each in sorted(processors, key=target_named)]


def name_of(capability: int) -> str:
    """Return the name that a driver gives the usual GPU of this capability, such as "NVIDIA A100"."""
    return f"NVIDIA {_NAMES.get(capability, '').partition(' ')[0] or f'sm_{capability}'}"


def runs_on(target: Target, capability: int) -> bool:
    """Return whether a GPU of this capability can load code for this target."""
    if target.amd_name or is_amd(capability):
        # Code for xnack+ is loaded only where that has been switched on.
        return is_amd(capability) and _amd_processor(capability) in _AMD_FAMILIES.get(str(target), str(target)).split()
    if target.suffix == "a":
        return target.number == capability
    if target.is_ptx and not target.suffix:
        return target.number <= capability
    if capability in _JETSON or target.number in _JETSON:
        return target.number == capability
    same_major_version = target.number // 10 == capability // 10
    return same_major_version and target.number <= capability


def chosen_target(targets: Iterable[Target], capability: int) -> Target | None:
    """Return what the driver loads: the closest machine code, or else the closest PTX, or else None."""
    usable = [target for target in targets if runs_on(target, capability)]
    return max(
        usable,
        key=lambda t: (not t.is_ptx, "generic" not in t.amd_name, t.number, t.suffix == "a", t.suffix),
        default=None,
    )
