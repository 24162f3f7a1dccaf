"""Read ELAN files, and insert tiers as bytes: a library would reformat the whole document."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement
from xml.parsers import expat

from speechseq.errors import InputError
from speechseq.formats.annotations.document import Annotation, MediaLink
from speechseq.formats.annotations.media_urls import parse_media_url

HITS_LINGUISTIC_TYPE = "speechseq hits"

type SpanMs = tuple[float, float]


class ElanFile:
    """An `AnnotationDocument` in ELAN's EAF format."""

    def __init__(self, path: Path, content: bytes) -> None:
        self.path, self._content, self.bounds_ms = path, content, (0.0, math.inf)
        try:
            self._root = ElementTree.fromstring(content)
            if self._root.tag != "ANNOTATION_DOCUMENT" or self._root.find("TIME_ORDER") is None:
                raise ValueError("expected ANNOTATION_DOCUMENT with a TIME_ORDER")
            self.tiers = self._read_tiers()
            descriptors = self._root.findall("HEADER/MEDIA_DESCRIPTOR")
            descriptors.sort(key=lambda item: not item.get("MIME_TYPE", "").startswith("audio"))
            self.media = [self._parse_media_link(descriptor) for descriptor in descriptors]
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise InputError(path, f"is not an ELAN file, or is corrupt ({error})") from error

    def _parse_media_link(self, descriptor: Element) -> MediaLink:
        urls = (descriptor.get(name) for name in ("RELATIVE_MEDIA_URL", "MEDIA_URL"))
        paths = [self.path.parent / path for url in urls if url for path in parse_media_url(url)]
        paths += [self.path.parent / path.name for path in paths]
        return MediaLink(paths, int(descriptor.get("TIME_ORIGIN") or 0))

    def _read_tiers(self) -> dict[str, list[Annotation]]:
        """As in ELAN, dependent annotations divide the span of their parent equally."""
        slot_times = {
            slot.attrib["TIME_SLOT_ID"]: float(value)
            for slot in self._root.iter("TIME_SLOT")
            if (value := slot.get("TIME_VALUE"))
        }
        spans: dict[str, SpanMs] = {}
        tiers = {tier.attrib["TIER_ID"]: tier for tier in self._root.iter("TIER")}
        for tier in sorted(tiers.values(), key=lambda tier: _count_ancestors(tier, tiers)):
            spans.update(_resolve_alignable_spans(tier, slot_times))
            spans.update(_resolve_reference_spans(tier, spans))
        return {
            name: sorted(
                Annotation(round(span[0]), round(span[1]), node.findtext("ANNOTATION_VALUE") or "")
                for node in tier.iterfind("ANNOTATION/*")
                if (span := spans.get(node.attrib["ANNOTATION_ID"]))
            )
            for name, tier in tiers.items()
        }

    def with_tiers(self, tiers: dict[str, list[Annotation]]) -> bytes:
        if b"<TIME_ORDER" not in self._content:
            raise InputError(self.path, "is not encoded in UTF-8; save it again in ELAN")
        used_ids = re.findall(rb'_ID=["\'](?:a|ts)(\d+)|AnnotationId["\']\s*>(\d+)', self._content)
        ids = count(1 + max((int(a or b) for a, b in used_ids), default=0))
        slots, elements = [], []
        for name, annotations in tiers.items():
            tier = Element("TIER", LINGUISTIC_TYPE_REF=HITS_LINGUISTIC_TYPE, TIER_ID=name)
            elements.append(tier)
            for *times_ms, text in annotations:
                attributes = {"ANNOTATION_ID": f"a{next(ids)}"}
                for position, time_ms in enumerate(times_ms, 1):
                    slot = attributes[f"TIME_SLOT_REF{position}"] = f"ts{next(ids)}"
                    slots.append(Element("TIME_SLOT", TIME_SLOT_ID=slot, TIME_VALUE=str(time_ms)))
                wrapper = SubElement(tier, "ANNOTATION")
                annotation = SubElement(wrapper, "ALIGNABLE_ANNOTATION", attributes)
                SubElement(annotation, "ANNOTATION_VALUE").text = str(text)
        type_query = f"LINGUISTIC_TYPE[@LINGUISTIC_TYPE_ID='{HITS_LINGUISTIC_TYPE}']"
        if self._root.find(type_query) is None:
            attributes = {"LINGUISTIC_TYPE_ID": HITS_LINGUISTIC_TYPE, "TIME_ALIGNABLE": "true"}
            elements.append(Element("LINGUISTIC_TYPE", attributes))
        slots_end, tiers_end = self._find_insertion_offsets()
        head, middle = self._content[:slots_end], self._content[slots_end:tiers_end]
        tail = self._content[tiers_end:]
        if not middle.startswith(b"</TIME_ORDER"):  # the element was empty: <TIME_ORDER/>
            head, middle = head.removesuffix(b"/>") + b">", b"</TIME_ORDER>" + middle
        head = re.sub(rb"""(lastUsedAnnotationId["']\s*>)\d+""", rb"\g<1>%d" % next(ids), head)
        return b"".join([head, _serialize_xml(slots), middle, _serialize_xml(elements), tail])

    def _find_insertion_offsets(self) -> tuple[int, int]:
        """Return the byte offsets of the end of the time slots and of the end of the tiers."""
        parser, starts, ends = expat.ParserCreate(), dict[str, int](), dict[str, int]()
        parser.StartElementHandler = lambda tag, _: starts.setdefault(tag, parser.CurrentByteIndex)
        parser.EndElementHandler = lambda tag: ends.setdefault(tag, parser.CurrentByteIndex)
        parser.Parse(self._content, True)
        return ends["TIME_ORDER"], starts.get("LINGUISTIC_TYPE", ends["ANNOTATION_DOCUMENT"])


def _serialize_xml(elements: list[Element]) -> bytes:
    """Return ASCII, which is valid in whichever encoding the file declares."""
    return b"".join(ElementTree.tostring(element) + b"\n" for element in elements)


def _count_ancestors(tier: Element, tiers: dict[str, Element]) -> int:
    depth = 0
    while (parent := tier.get("PARENT_REF")) in tiers and depth < len(tiers):
        tier, depth = tiers[str(parent)], depth + 1
    return depth


def _resolve_alignable_spans(
    tier: Element, slot_times: dict[str, float]
) -> Iterator[tuple[str, SpanMs]]:
    """Yield (annotation ID, span). Unaligned slots are interpolated and added to `slot_times`."""
    slot_pairs = {
        node.attrib["ANNOTATION_ID"]: (node.attrib["TIME_SLOT_REF1"], node.attrib["TIME_SLOT_REF2"])
        for node in tier.iter("ALIGNABLE_ANNOTATION")
    }
    next_slot = dict(slot_pairs.values())
    for anchor in [slot for slot in next_slot if slot in slot_times]:
        chain = [anchor, next_slot[anchor]]
        while (
            chain[-1] not in slot_times and chain[-1] in next_slot and len(chain) <= len(next_slot)
        ):
            chain.append(next_slot[chain[-1]])
        if chain[-1] in slot_times:
            start = slot_times[anchor]
            step = (slot_times[chain[-1]] - start) / (len(chain) - 1)
            slot_times.update((slot, start + n * step) for n, slot in enumerate(chain[:-1]))
    for annotation_id, (start_slot, end_slot) in slot_pairs.items():
        if start_slot in slot_times and end_slot in slot_times:
            yield annotation_id, (slot_times[start_slot], slot_times[end_slot])


def _resolve_reference_spans(tier: Element, spans: dict[str, SpanMs]) -> list[tuple[str, SpanMs]]:
    """Return (annotation ID, span) for each reference annotation whose parent is in `spans`."""
    children: dict[str, dict[str, str | None]] = defaultdict(dict)
    for node in tier.iter("REF_ANNOTATION"):
        siblings = children[node.attrib["ANNOTATION_REF"]]
        siblings[node.attrib["ANNOTATION_ID"]] = node.get("PREVIOUS_ANNOTATION")
    child_spans = []
    for parent_id in children.keys() & spans.keys():
        start, end = spans[parent_id]
        step = (end - start) / len(children[parent_id])
        for index, child_id in enumerate(_order_siblings(children[parent_id])):
            child_spans.append((child_id, (start + index * step, start + (index + 1) * step)))
    return child_spans


def _order_siblings(previous_ids: dict[str, str | None]) -> list[str]:
    """Order IDs by their `PREVIOUS_ANNOTATION` links, and by document order where those fail.

    Links may be absent, dangling, shared or cyclic: each ID is still returned once.
    """
    successors = defaultdict[str | None, list[str]](list)
    for annotation_id, previous_id in previous_ids.items():
        successors[previous_id if previous_id in previous_ids else None].append(annotation_id)
    ordered: dict[str, None] = {}
    stack = [*successors[None], *previous_ids][::-1]
    while stack:
        if (annotation_id := stack.pop()) not in ordered:
            ordered[annotation_id] = None
            stack += reversed(successors[annotation_id])
    return list(ordered)
