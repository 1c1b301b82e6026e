"""Broadcast caption formats, read with ttconv: TTML with its profiles (DFXP, IMSC, EBU-TT, iTT), and Scenarist SCC."""

import re
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ..speech import Cue
from .timestamps import fill_missing_cue_end_times, parse_timestamp

_NAMESPACE = "http://www.w3.org/ns/ttml"
_XML_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_CONTENT_ELEMENTS = ("body", "div", "p", "span", "br")
_TIME_PARAMETERS = ("frameRate", "frameRateMultiplier", "tickRate", "timeBase", "dropMode")
_RUBY_ANNOTATIONS = ("text", "textContainer", "delimiter")
_OFFSET_TIME = re.compile(r"\d+(?:\.\d+)?(?:h|m|s|ms|f|t)")
_FRAME_TIME = re.compile(r"(\d+):([0-5]\d):([0-5]\d)[:;](\d\d)(?:\.\d+)?")
_CLOCK_TIME = re.compile(r"(?:\d+:){0,2}\d+(?:[.,]\d+)?|(?:\d+:){3}\d{3}")


def parse_ttml(text: str) -> list[Cue]:
    """Return one cue per paragraph, in document order. Raise `ValueError` for invalid XML or an invalid time."""
    from ttconv.imsc import reader

    try:
        root = ElementTree.fromstring(text.strip())
    except ElementTree.ParseError as error:
        raise ValueError(f"it is not valid TTML ({error})") from error
    return _list_ttml_paragraph_cues(
        reader.to_model(ElementTree.ElementTree(_TtmlNormalizer(root).build_normalized_ttml_root()))
    )


def parse_scc(text: str) -> list[Cue]:
    """Return one cue per CEA-608 caption."""
    from ttconv.scc import reader

    return _list_ttml_paragraph_cues(reader.to_model(text))


class _TtmlNormalizer:
    """Copies a document's text and timing into the current namespace, which is the only one that ttconv reads."""

    def __init__(self, root: Element) -> None:
        self._root = root
        self._elements_by_id = {
            _get_xml_attributes_by_local_name(element).get("id"): element for element in root.iter()
        }

    def build_normalized_ttml_root(self) -> Element:
        attributes = _get_xml_attributes_by_local_name(self._root)
        if "frameRate" in attributes:
            attributes.setdefault("tickRate", attributes["frameRate"])
        parameters = {
            f"{{{_NAMESPACE}#parameter}}{name}": attributes[name] for name in _TIME_PARAMETERS if name in attributes
        }
        root = Element(f"{{{_NAMESPACE}}}tt", {_XML_LANGUAGE: "", **parameters})
        self._copy_ttml_child_elements(self._root, root, "")
        return root

    def _copy_ttml_child_elements(self, source: Element, target: Element, speaker: str) -> None:
        for child in source:
            name, attributes = _strip_xml_namespace(child.tag), _get_xml_attributes_by_local_name(child)
            if name in _CONTENT_ELEMENTS and not self._is_ruby_annotation(attributes):
                copy = ElementTree.SubElement(
                    target, f"{{{_NAMESPACE}}}{name}", _normalize_ttml_timing_attributes(attributes)
                )
                own_speaker = self._find_ttml_speaker_name(attributes)
                voice = (own_speaker or speaker) if name == "p" else own_speaker
                copy.text = (f"<v {voice}>" if voice else "") + _collapse_whitespace(child.text) or None
                self._copy_ttml_child_elements(child, copy, own_speaker or speaker)
            if tail := _collapse_whitespace(child.tail):
                if len(target):
                    target[-1].tail = (target[-1].tail or "") + tail
                else:
                    target.text = (target.text or "") + tail

    def _is_ruby_annotation(self, attributes: dict[str, str]) -> bool:
        styles = [self._elements_by_id.get(style_id) for style_id in attributes.get("style", "").split()]
        sources = [attributes, *(_get_xml_attributes_by_local_name(style) for style in styles if style is not None)]
        return any(source.get("ruby") in _RUBY_ANNOTATIONS for source in sources)

    def _find_ttml_speaker_name(self, attributes: dict[str, str]) -> str:
        """Return the name of the `ttm:agent` that `attributes` refer to, or else the reference itself."""
        agent_id = attributes.get("agent", "")
        agent = self._elements_by_id.get(agent_id)
        return (agent is not None and agent.findtext("{*}name", "").strip()) or agent_id


def _strip_xml_namespace(name: str) -> str:
    return name.rpartition("}")[2]


def _get_xml_attributes_by_local_name(element: Element) -> dict[str, str]:
    return {_strip_xml_namespace(name): value.strip() for name, value in element.items()}


def _collapse_whitespace(text: str | None) -> str:
    return re.sub(r"\s+", " ", text or "")


def _normalize_ttml_timing_attributes(attributes: dict[str, str]) -> dict[str, str]:
    """Return the timing attributes in the specification's syntax. ttconv would ignore an invalid one."""
    timing = {"timeContainer": attributes["timeContainer"]} if "timeContainer" in attributes else {}
    for name in ("begin", "end", "dur"):
        if not (value := attributes.get(name)):
            continue
        if _OFFSET_TIME.fullmatch(value):
            timing[name] = value
        elif match := _FRAME_TIME.fullmatch(value):
            timing[name] = ":".join(field.zfill(2) for field in match.groups())
        elif _CLOCK_TIME.fullmatch(value):
            timing[name] = f"{parse_timestamp(value):f}s"
        else:
            raise ValueError(f'{name}="{value[:30]}" is not a time such as 00:01:02.500')
    return timing


def _list_ttml_paragraph_cues(document: Any) -> list[Cue]:
    """The cues are untimed if no element of `document` has a time."""
    cues: list[Cue] = []
    if (body := document.get_body()) is not None:
        _append_ttml_paragraph_cues(body, 0.0, None, cues)
    if not any(cue.start_s or cue.end_s for cue in cues):
        return [Cue(cue.text) for cue in cues]
    return fill_missing_cue_end_times(cues)


def _append_ttml_paragraph_cues(
    element: Any, parent_start_s: float, parent_end_s: float | None, cues: list[Cue]
) -> None:
    """In ttconv's model, an element's times are relative to its parent's start."""
    from ttconv import model

    start_s = parent_start_s + float(element.get_begin() or 0)
    end_s = parent_end_s if element.get_end() is None else parent_start_s + float(element.get_end())
    if not isinstance(element, model.P):
        for child in element:
            _append_ttml_paragraph_cues(child, start_s, end_s, cues)
        return
    if element.get_begin() is None:  # The times may be on the spans instead.
        timed_spans = [span for span in element if isinstance(span, model.Span) and span.get_end() is not None]
        if timed_spans and element.get_end() is None:
            end_s = start_s + float(max(span.get_end() or 0 for span in timed_spans))
        start_s += float(min((span.get_begin() or 0 for span in timed_spans), default=0))
    leaves = (node for node in element.dfs_iterator() if isinstance(node, model.Text | model.Br))
    text = "".join(node.get_text() if isinstance(node, model.Text) else "\n" for node in leaves)
    cues.append(Cue(text, round(start_s, 6), None if end_s is None else round(end_s, 6)))
