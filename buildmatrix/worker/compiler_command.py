"""Reads a command line of gcc, clang or nvcc, from one table of their options.

The wrapper, the flag diff, verification and bisection all read commands here, so they agree on where an
option ends and on what it means:

    stream, forwarder, source = read(["--default-stream", "legacy", "-Xcompiler=-O3,-g", "a.cu"], Tool.NVCC)
    stream.spelling       # "--default-stream=legacy"
    forwarder.leaves()    # -O3 and -g, as the host compiler reads them
    source.is_source      # True
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto

SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c++", ".C", ".c")
CXX_SUFFIXES = (*SOURCE_SUFFIXES, ".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl")
_OTHER_INPUT_SUFFIXES = (".o", ".obj", ".lo", ".a", ".so", ".s", ".S", ".i", ".ii", ".ptx", ".cubin", ".fatbin")


class Tool(Enum):
    """The program that reads an option."""

    HOST = auto()  # gcc or clang
    NVCC = auto()
    LINKER = auto()
    PTXAS = auto()
    OTHER = auto()  # a later stage whose options the table does not list


class Kind(Enum):
    """What an argument is for."""

    INPUT = auto()  # a file, not an option
    SETTING = auto()  # any option that has no kind of its own
    MACRO = auto()
    TARGET = auto()  # chooses GPU architectures
    PATH = auto()  # says where files or tools are, or how to read them
    OUTPUT = auto()  # names a file to write, or asks for a list of dependencies
    RPATH = auto()
    FORWARDER = auto()  # hands its value to another tool
    RESPONSE_FILE = auto()
    NO_LINK = auto()  # stops before the link
    NO_OUTPUT = auto()  # stops before any code is made


class Takes(Enum):
    """How an option is given its value."""

    NOTHING = auto()
    WORD = auto()  # `-rdc true` or `-rdc=true`
    WORD_OR_SUFFIX = auto()  # `-D NAME` or `-DNAME`
    SUFFIX = auto()  # `-O3`, but never `-O 3`
    UNKNOWN = auto()  # not in the table


class Option:
    """One row of the table: an option's names, the usual one first, and how it is read.

    Of the options that share a `slot`, only the last in a command counts.
    """

    def __init__(
        self,
        names: str,
        takes: Takes = Takes.NOTHING,
        kind: Kind = Kind.SETTING,
        *,
        slot: str | None = None,
        forwards_to: Tool | None = None,
    ) -> None:
        self.names = names.split(" ")
        self.name = self.names[0]
        self.takes = takes
        self.kind = kind
        self.slot = slot
        self.forwards_to = forwards_to


def _each(takes: Takes, kind: Kind, *options: str) -> list[Option]:
    return [Option(names, takes, kind) for names in options]


def _last_wins(takes: Takes, *options: str) -> list[Option]:
    return [Option(names, takes, slot=names.split()[0]) for names in options]


def _forwarder(names: str, tool: Tool, takes: Takes = Takes.WORD) -> Option:
    return Option(names, takes, Kind.FORWARDER, forwards_to=tool)


# fmt: off
_HOST_OPTIONS = [
    *_each(Takes.NOTHING, Kind.NO_LINK, "-c --compile", "-S --assemble"),
    *_each(Takes.NOTHING, Kind.NO_OUTPUT, "-E --preprocess", "-M", "-MM", "--version", "-###", "-fsyntax-only",
           "-dumpversion", "-dumpfullversion", "-dumpmachine", "-print-search-dirs", "--help"),
    *_each(Takes.NOTHING, Kind.OUTPUT, "-MD", "-MMD", "-MP"),
    *_each(Takes.WORD_OR_SUFFIX, Kind.OUTPUT, "-o --output", "-MF", "-MT", "-MQ", "-MJ"),
    *_each(Takes.WORD, Kind.OUTPUT, "-aux-info", "-dumpbase", "-dumpbase-ext", "-dumpdir", "--serialize-diagnostics"),
    *_each(Takes.WORD_OR_SUFFIX, Kind.MACRO, "-D --define-macro", "-U --undefine-macro"),
    *_each(Takes.WORD_OR_SUFFIX, Kind.PATH, "-I --include-directory", "-L --library-directory", "-isystem", "-iquote",
           "-idirafter"),
    *_each(Takes.WORD, Kind.PATH, "-B", "-x --language", "-fdebug-prefix-map"),
    *_each(Takes.WORD, Kind.SETTING, "-include --include", "-imacros", "-include-pch", "-iprefix", "-iwithprefix",
           "-iwithprefixbefore", "-isysroot", "--sysroot", "--param", "-specs --specs", "-target --target", "-wrapper"),
    Option("-l", Takes.WORD_OR_SUFFIX),
    Option("-shared --shared"),
    *_last_wins(Takes.SUFFIX, "-O"),
    *_last_wins(Takes.WORD, "-std --std", "-stdlib --stdlib", "-march"),
    *(Option(names, slot="-g") for names in ("-g --debug", "-g0", "-g1", "-g2", "-g3")),
    _forwarder("-Wl,", Tool.LINKER, Takes.SUFFIX),
    _forwarder("-Wp,", Tool.HOST, Takes.SUFFIX),
    _forwarder("-Xlinker", Tool.LINKER),
    *(_forwarder(names, Tool.OTHER) for names in ("-Xassembler", "-Xpreprocessor", "-Xclang", "-mllvm")),
    _forwarder("-Xcuda-ptxas", Tool.PTXAS),
]
_NVCC_OPTIONS = [
    *_each(Takes.NOTHING, Kind.NO_LINK, "-dc --device-c", "-dw --device-w", "-dlink --device-link", "-lib --lib",
           "-ptx --ptx", "-cubin --cubin", "-fatbin --fatbin", "-cuda --cuda", "-optix-ir --optix-ir",
           "-ltoir --ltoir"),
    *_each(Takes.NOTHING, Kind.NO_OUTPUT, "-M --generate-dependencies", "-MM --generate-nonsystem-dependencies",
           "-dryrun --dryrun", "--version -V"),
    *_each(Takes.NOTHING, Kind.OUTPUT, "-MD --generate-dependencies-with-compile",
           "-MMD --generate-nonsystem-dependencies-with-compile", "-MP --generate-dependency-targets"),
    *_each(Takes.WORD, Kind.OUTPUT, "-o --output-file", "-MF --dependency-output", "-MT --dependency-target-name",
           "-odir --output-directory", "-keep-dir --keep-dir", "-time --time"),
    *_each(Takes.WORD, Kind.TARGET, "-gencode --generate-code", "-arch --gpu-architecture", "-code --gpu-code"),
    *_each(Takes.WORD_OR_SUFFIX, Kind.PATH, "-I --include-path", "-L --library-path", "-isystem --system-include"),
    *_each(Takes.WORD, Kind.PATH, "-ccbin --compiler-bindir", "-x --x", "-arbin --archiver-binary",
           "-ldir --libdevice-directory", "-target-dir --target-directory"),
    Option("-forward-unknown-to-host-compiler --forward-unknown-to-host-compiler", kind=Kind.PATH),
    Option("-optf --options-file", Takes.WORD, Kind.RESPONSE_FILE),
    Option("-l --library", Takes.WORD_OR_SUFFIX),
    *_last_wins(Takes.WORD_OR_SUFFIX, "-O --optimize", "-t --threads"),
    *_last_wins(Takes.WORD, "-rdc --relocatable-device-code", "-default-stream --default-stream", "-cudart --cudart",
                "-cudadevrt --cudadevrt", "-maxrregcount --maxrregcount", "-ftz --ftz", "-fmad --fmad",
                "-prec-div --prec-div", "-prec-sqrt --prec-sqrt", "-Ofc --Ofast-compile",
                "-dopt --dopt", "-compress-mode --compress-mode", "-split-compile --split-compile",
                "-split-compile-extended --split-compile-extended"),
    *_each(Takes.WORD, Kind.SETTING, "-include --pre-include", "-opt-info --optimization-info", "-m --machine",
           "-ftemplate-backtrace-limit --ftemplate-backtrace-limit", "-ftemplate-depth --ftemplate-depth",
           "-static-global-template-stub --static-global-template-stub", "-run-args --run-args", "-e --entries",
           "-device-entity-has-hidden-visibility --device-entity-has-hidden-visibility", "-Werror --Werror",
           "-fdevice-time-trace --fdevice-time-trace", "-idp --input-drive-prefix", "-ddp --dependency-drive-prefix",
           "-dp --drive-prefix", "-diag-error --diag-error", "-diag-suppress --diag-suppress", "-diag-warn --diag-warn",
           "-hls --host-linker-script", "-brief-diag --brief-diagnostics", "-jtd --jump-table-density",
           "-device-stack-protector --device-stack-protector", "-frandom-seed --frandom-seed", "-sanitize --sanitize"),
    *_each(Takes.NOTHING, Kind.SETTING, "-G --device-debug", "-lineinfo --generate-line-info", "-lto --lto",
           "-link --link", "-dlto --dlink-time-opt", "-use_fast_math --use_fast_math", "-w --disable-warnings",
           "-extended-lambda --extended-lambda -expt-extended-lambda --expt-extended-lambda", "-pg --profile",
           "-expt-relaxed-constexpr --expt-relaxed-constexpr", "-res-usage --resource-usage", "-v --verbose",
           "-allow-unsupported-compiler --allow-unsupported-compiler", "-no-compress --no-compress", "-run --run"),
    _forwarder("-Xcompiler --compiler-options", Tool.HOST),
    _forwarder("-Xlinker --linker-options", Tool.LINKER),
    _forwarder("-Xptxas --ptxas-options", Tool.PTXAS),
    *(_forwarder(names, Tool.OTHER)
      for names in ("-Xnvlink --nvlink-options", "-Xarchive --archive-options", "-Xfatbin", "-Xcudafe", "-Xcicc")),
]
_LINKER_OPTIONS = [
    Option("-rpath --rpath -R", Takes.WORD, Kind.RPATH),
    Option("-rpath-link --rpath-link", Takes.WORD, Kind.PATH),
    *_each(Takes.WORD, Kind.OUTPUT, "-soname --soname -h", "--dependency-file"),
]
# fmt: on
_INPUT = Option("", kind=Kind.INPUT)


def _by_name(options: list[Option]) -> dict[str, Option]:
    return {name: option for option in options for name in option.names}


_TABLE: dict[Tool, dict[str, Option]] = {
    Tool.HOST: _by_name(_HOST_OPTIONS),
    # nvcc shares many of the host compiler's options, and can be told to forward the rest.
    Tool.NVCC: _by_name(_HOST_OPTIONS) | _by_name(_NVCC_OPTIONS),
    Tool.LINKER: _by_name(_LINKER_OPTIONS),
    Tool.PTXAS: {},
    Tool.OTHER: {},
}
_NAMES_WITH_SUFFIX = {
    tool: [name for name, option in table.items() if option.takes in (Takes.SUFFIX, Takes.WORD_OR_SUFFIX)]
    for tool, table in _TABLE.items()
}

Meaning = tuple[Tool, str, str | None]


class Argument:
    """One input file, or one option with its value.

    `words` are as typed, `spelling` is how a report shows them, and `forwarded` is what a forwarder hands on.
    """

    def __init__(self, tool: Tool, option: Option, value: str | None, words: Sequence[str], spelling: str) -> None:
        self.tool = tool
        self.option = option
        self.kind = option.kind
        self.value = value
        self.words = tuple(words)
        self.spelling = spelling
        self.forwarded: list[str] = []

    @property
    def is_source(self) -> bool:
        """Return whether this is a file to compile."""
        return self.kind is Kind.INPUT and self.spelling.endswith(SOURCE_SUFFIXES)

    @property
    def meaning(self) -> Meaning:
        """Return a value that is equal for all spellings of this argument.

        nvcc hands options such as -O3 and -DNAME to the host compiler, so the two count as one tool.
        """
        value = self.value
        if self.option.name == "-D" and value and "=" not in value:
            value += "=1"  # what a macro is defined as when it is given no value
        return (Tool.HOST if self.tool is Tool.NVCC else self.tool, self.option.name, value)

    @property
    def slot(self) -> str | None:
        """Return the name that this shares with the options that override it, if any can."""
        if self.kind is Kind.MACRO:
            return "-D" + (self.value or "").partition("=")[0]
        if self.value is None and (switch := re.fullmatch(r"(-[fm])(?:no-)?(.+)", self.option.name)):
            return switch[1] + switch[2]  # as -fno-exceptions overrides -fexceptions
        return self.option.slot

    def leaves(self) -> list["Argument"]:
        """Return what a forwarder hands on, as the last tool reads it; for any other argument, itself."""
        if self.option.forwards_to and self.forwarded:
            return leaves(read(self.forwarded, self.option.forwards_to))
        if self.tool is Tool.NVCC and self.kind is Kind.MACRO:
            # nvcc reads -DA=1,B=2 as two macros.
            macros = _cut_at_commas(self.value or "")
            if len(macros) > 1:
                return read([self.option.name + macro for macro in macros], self.tool)
        return [self]


def tool_of(role: str) -> Tool:
    """Return the tool that reads a recorded command of this role, or a recipe's flag list of this name."""
    return Tool.NVCC if role == "nvcc" else Tool.HOST


def read(words: Sequence[str], tool: Tool) -> list[Argument]:
    """Return the arguments that these words make. Every word is in exactly one of them, in order."""
    arguments: list[Argument] = []
    position = 0
    while position < len(words):
        following = words[position + 1] if position + 1 < len(words) else None
        argument = _read_one(words[position], following, tool)
        position += len(argument.words)
        if argument.kind is Kind.FORWARDER:
            argument.forwarded = _forwarded_words(argument)
        while arguments and (joined := _join_forwarders(arguments[-1], argument)):
            arguments.pop()
            argument = joined
        arguments.append(argument)
    return arguments


def _read_one(word: str, following: str | None, tool: Tool) -> Argument:
    if word == "-" or not word.startswith("-"):
        return Argument(tool, _INPUT, word, [word], word)
    table = _TABLE[tool]
    if option := table.get(word):
        if following is None or option.takes in (Takes.NOTHING, Takes.SUFFIX):
            return Argument(tool, option, None, [word], word)
        spelling = f"{word}={following}" if option.takes is Takes.WORD else option.name + following
        return Argument(tool, option, following, [word, following], spelling)
    name, equals, value = word.partition("=")
    if name in table and table[name].takes is not Takes.NOTHING:
        return Argument(tool, table[name], value, [word], word)
    for prefix in _NAMES_WITH_SUFFIX[tool]:
        if word.startswith(prefix) and not prefix.startswith("--"):
            return Argument(tool, table[prefix], word.removeprefix(prefix), [word], word)
    unknown = Option(name, Takes.UNKNOWN)
    if equals:
        return Argument(tool, unknown, value, [word], word)
    if following is None or following.startswith(("-", "@")) or _is_input_file(following):
        return Argument(tool, unknown, None, [word], word)
    return Argument(tool, unknown, following, [word, following], f"{word} {following}")


def _is_input_file(word: str) -> bool:
    return word.endswith(SOURCE_SUFFIXES + _OTHER_INPUT_SUFFIXES) or ".so." in word


def _forwarded_words(forwarder: Argument) -> list[str]:
    if forwarder.value is None:
        return []
    if forwarder.option.takes is Takes.SUFFIX:
        return forwarder.value.split(",")
    if forwarder.tool is not Tool.NVCC:
        return [forwarder.value]
    # nvcc cuts the value at commas, takes one level of backslashes off, and gives the rest to a shell.
    items = _cut_at_commas(forwarder.value)
    return [word for item in items for word in shell_words(re.sub(r"\\(.)", r"\1", item))]


def _cut_at_commas(value: str) -> list[str]:
    """Return the items of one of nvcc's lists. A comma after a backslash is part of its item."""
    return re.findall(r"(?:\\.|[^,])+", value)


def escaped_for_nvcc(flag: str) -> str:
    """Return the text that delivers this flag whole as the value of an nvcc forwarder, such as -Xcompiler."""
    return re.sub(r'([\\,"])', r"\\\1", shlex.quote(flag))


def shell_words(text: str) -> list[str]:
    """Return the words that a shell makes of this text. With a quote left open, it is cut at spaces."""
    if not re.search(r"""['"\\]""", text):
        return text.split()
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _join_forwarders(first: Argument, second: Argument) -> Argument | None:
    """Return the two as one if they carry an option and its value, as `-Xlinker -rpath -Xlinker /lib` does."""
    if not (first.forwarded and second.forwarded) or first.option.forwards_to is not second.option.forwards_to:
        return None
    joined = Argument(first.tool, first.option, None, first.words + second.words, f"{first.spelling} {second.spelling}")
    joined.forwarded = first.forwarded + second.forwarded
    return joined if len(joined.leaves()) < len(first.leaves()) + len(second.leaves()) else None


def leaves(arguments: Iterable[Argument]) -> list[Argument]:
    """Return the arguments with each forwarder replaced by what it hands on."""
    return [leaf for argument in arguments for leaf in argument.leaves()]


def in_effect(arguments: Sequence[Argument]) -> list[Argument]:
    """Return the arguments that no later one overrides, as -O2 overrides an earlier -O3."""
    last = {argument.slot: argument for argument in arguments}
    return [argument for argument in arguments if argument.slot is None or last[argument.slot] is argument]


def sources(arguments: Iterable[Argument]) -> list[str]:
    """Return the files that the command compiles."""
    return [argument.spelling for argument in arguments if argument.is_source]


def links(arguments: Iterable[Argument]) -> bool:
    """Return whether the command goes on to link a program or a shared library."""
    return not any(argument.kind in (Kind.NO_LINK, Kind.NO_OUTPUT) for argument in arguments)


def has_option(arguments: Iterable[Argument], *names: str) -> bool:
    """Return whether the command has any of these options, each given by its usual name."""
    return any(argument.option.name in names for argument in arguments)


def value_of(arguments: Iterable[Argument], name: str) -> str | None:
    """Return the last value that the command gives the option with this usual name."""
    values = [argument.value for argument in arguments if argument.option.name == name]
    return values[-1] if values else None


def output_of(arguments: Iterable[Argument]) -> str | None:
    """Return the file that the command is told to write."""
    return value_of(arguments, "-o")


def stdlib_of(arguments: Iterable[Argument]) -> str:
    """Return the C++ standard library that a host compiler's command uses."""
    chosen = [argument.value for argument in arguments if argument.option.name == "-stdlib"]
    return str(chosen[-1]) if chosen else "libstdc++"


def compiles_device_code(arguments: Sequence[Argument]) -> bool:
    """Return whether the command has a source that it reads as CUDA."""
    is_told_to = any(argument.option.name == "-x" and argument.value in ("cu", "cuda") for argument in arguments)
    return any(is_told_to or source.endswith(".cu") for source in sources(arguments))


def rpath_folders(rpath: Argument) -> list[str]:
    """Return the folders of an rpath option. CMake pads the list with empty ones, which are left out."""
    return [folder for folder in (rpath.value or "").split(":") if folder]


def target_options(words: Sequence[str]) -> list[str]:
    """Return the options that choose GPU architectures among nvcc's arguments, each as one word."""
    return [argument.spelling for argument in read(words, Tool.NVCC) if argument.kind is Kind.TARGET]


def targets_of(words: Sequence[str]) -> set[str]:
    """Return the targets that nvcc's arguments ask for, such as sm_80 and compute_90."""
    return set(_targets([argument for argument in read(words, Tool.NVCC) if argument.kind is Kind.TARGET]))


def _targets(options: list[Argument]) -> Iterator[str]:
    names_code = any(argument.option.name == "-code" for argument in options)
    for argument in options:
        value = argument.value or ""
        if argument.option.name != "-arch":
            yield from (name.strip("[]\"'\\ ") for name in value.rpartition("code=")[2].split(","))
        elif not names_code:
            # On its own, -arch=sm_80 stands for machine code and PTX.
            yield from (value, value.replace("sm_", "compute_"))
