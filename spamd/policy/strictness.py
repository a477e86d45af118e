"""A user's one setting, from careful to strict, which moves the thresholds for their mail.

It never moves the threshold for refusing, and `strict` has nothing held. So it can only make mail easier
to reach than the site would have it, or file it in the user's own Junk.
"""

from enum import StrEnum

from msgspec.structs import replace

from spamd.config.settings import Thresholds

# Factors on a threshold's odds. The default of 90% becomes about 99% and 70%.
_CAREFUL, _STRICT = 10, 1 / 4
_HIGHEST = 1 - 1e-15  # a threshold must stay below 1, after rounding too


class Strictness(StrEnum):
    CAREFUL = "careful"
    NORMAL = "normal"
    STRICT = "strict"

    def applied_to(self, site: Thresholds) -> Thresholds:
        """Return the thresholds for a user with this setting. They stay in order."""
        if self is Strictness.CAREFUL:
            spam = min(self.moved(site.spam), site.reject or _HIGHEST)
            return replace(site, spam=spam, hold=site.hold and self.moved(site.hold))
        if self is Strictness.STRICT:
            return replace(site, spam=max(self.moved(site.spam), site.unsure))
        return site

    def moved(self, threshold: float) -> float:
        """Return the farthest that this setting moves a threshold."""
        factor = {Strictness.CAREFUL: _CAREFUL, Strictness.STRICT: _STRICT}.get(self, 1)
        return min(factor * threshold / (factor * threshold + 1 - threshold), _HIGHEST)
