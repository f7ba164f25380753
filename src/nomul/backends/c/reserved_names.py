"""Model names that C or a toolchain reserves."""

from nomul.errors import require

_KEYWORDS = (
    "auto break case char const continue default do double else enum extern float for goto if inline int long "
    "register restrict return short signed sizeof static struct switch typedef union unsigned void volatile while"
)

_HEADERS = {
    "standard C": (
        "assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign stdarg "
        "stdatomic stdbit stdbool stdckdint stdcountof stddef stdfix stdint stdio stdlib stdnoreturn string tgmath "
        "threads time uchar wchar wctype"
    ),
    "POSIX": (
        "aio cpio devctl dirent dlfcn endian fcntl fmtmsg fnmatch ftw glob grp iconv langinfo libgen libintl monetary "
        "mqueue ndbm netdb nl_types poll pthread pwd regex sched search semaphore spawn strings syslog tar termios "
        "ulimit unistd utime utmpx wordexp"
    ),
    "C library": (
        "alloca byteswap elf err error features getopt ieeefp link malloc memory newlib paths picolibc reent syscall "
        "ucontext unwind values varargs wait xlocale"
    ),
    "Arduino": (
        "arduino binary client eeprom esp hardwareserial hardwareserial_private hid ipaddress new pgmspace "
        "pins_arduino pluggableusb print printable ringbuffer server softwareserial spi stream uart udp usbapi usbcore "
        "usbdesc variant wcharacter winterrupts wire wiring_private wprogram wstring"
    ),
}


def validate_name(name: str) -> None:
    """Raise `NomulError` if `name` is a keyword or a header. Headers are case-insensitive, as on macOS and Windows."""
    require(name not in _KEYWORDS.split(), f"the name {name!r} is a C keyword")
    for library, headers in _HEADERS.items():
        require(
            name.lower() not in headers.split(),
            f"the name {name!r} collides with the {library} header {name}.h; use another, such as {name}_model",
        )
