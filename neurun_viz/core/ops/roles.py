"""The roles of an operation's operands, which determine each operand's domain and layout."""

from dataclasses import dataclass

from neurun_viz.core.ir import Domain


@dataclass(frozen=True)
class Role:
    domain: Domain
    layouts: tuple[str, ...]
    """One layout per supported rank."""

    def get_layout(self, rank: int | None) -> str | None:
        return next((layout for layout in self.layouts if len(layout) == rank), None)


CHANNELS_LAST = Role(Domain.FEATURE, ("NWC", "NHWC", "NDHWC"))
CHANNELS_FIRST = Role(Domain.FEATURE, ("NCW", "NCHW", "NCDHW"))
FILTER_OHWI = Role(Domain.FILTER, ("OHWI", "DHWIO"))
FILTER_OIHW = Role(Domain.FILTER, ("OIW", "OIHW", "OIDHW"))
FILTER_IOHW = Role(Domain.FILTER, ("IOW", "IOHW", "IODHW"))
DEPTHWISE_FILTER = Role(Domain.DEPTHWISE_FILTER, ("MHWC",))
BIAS = Role(Domain.BIAS, ("C",))
MATRIX = Role(Domain.MATRIX, ("HW",))
