"""The classes of speech sounds that the viseme network distinguishes."""

from ...face import VISEME_CHANNELS

SOUND_CLASSES = (*(channel.removeprefix("viseme_") for channel in VISEME_CHANNELS), "uh")
"""Oculus's visemes in their order, then the central vowel, which is shown as a half-open `viseme_aa`."""
SOUND_INDEX = {name: index for index, name in enumerate(SOUND_CLASSES)}
SOUND_RATE_HZ = 50
"""The network's output rate. Step `i` is centred on time `i / SOUND_RATE_HZ`."""

_PHONES_BY_SOUNDS = {
    "PP": "P B M", "FF": "F V", "TH": "TH DH", "DD": "T D", "kk": "K G NG", "CH": "CH JH SH ZH", "SS": "S Z",
    "nn": "N L", "RR": "R ER", "aa": "AA AE", "E": "EH", "I": "IH IY Y", "O": "AO", "U": "UW UH W", "uh": "AH",
    "aa I": "AY", "aa O": "AW", "E I": "EY", "O I": "OY", "O U": "OW",
}  # fmt: skip
SOUNDS_BY_PHONE = {phone: sounds.split() for sounds, phones in _PHONES_BY_SOUNDS.items() for phone in phones.split()}
"""The classes of each ARPAbet phone: two for a diphthong. HH is absent, since it has the next phone's mouth shape."""
