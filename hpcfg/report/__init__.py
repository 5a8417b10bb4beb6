"""Everything that is made from results.h5 alone: the summary, the maps and the page."""

from hpcfg.report.publish import publish

__all__ = ["publish"]
