"""Reading and editing the simple properties of XMP, and of other RDF in XML."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from xml.dom import minidom
from xml.parsers.expat import ExpatError

RDF_NAMESPACE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
EMPTY_PACKET = (
    f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{RDF_NAMESPACE}"/></x:xmpmeta>'
).encode()
DECLARATION = '<?xml version="1.0"?>'
MINIDOM_DECLARATION = minidom.Document().toxml()


class Xmp:
    """An XMP packet. A property may be an attribute or an element, under any namespace prefix."""

    def __init__(self, data: bytes) -> None:
        self._unmodified_data: bytes | None = data
        text = data.strip(b"\0 \t\r\n")  # writers pad a packet, or terminate it as a C string
        self._declaration = DECLARATION if text.startswith(b"<?xml ") else ""
        self._document = minidom.parseString(text or EMPTY_PACKET)

    @classmethod
    def parse(cls, data: bytes) -> Xmp:
        """Return the packet in `data`, which may be empty. Raises ValueError if it is not XML."""
        with suppress(ExpatError, LookupError, RecursionError):
            xmp = cls(data)
            if not xmp._document.doctype:  # XMP allows none, and its entities can be huge
                xmp._document.toxml()  # too deep a tree fails here, and not after an edit
                return xmp
        raise ValueError("not well-formed XML")

    def __bytes__(self) -> bytes:
        """Return the serialized packet, which is the parsed data unless it was modified."""
        if self._unmodified_data is not None:
            return self._unmodified_data
        text = self._document.toxml().removeprefix(MINIDOM_DECLARATION)
        return (self._declaration + text).encode()

    def get_properties(self, namespace: str) -> dict[str, str]:
        """Return each property's text by name. That of a structure or an array is empty."""
        return {str(node.localName): _get_text(node) for node in self._iterate_nodes(namespace)}

    def set_properties(self, namespace: str, prefix: str, values: Mapping[str, object]) -> None:
        """Update each property in place, and add those that are missing."""
        current, missing = self.get_properties(namespace), dict(values)
        if all(current.get(name) == str(value) for name, value in values.items()):
            return
        self._unmodified_data = None
        for node in self._iterate_nodes(namespace):
            if (name := str(node.localName)) in values:
                missing.pop(name, None)
                if isinstance(node, minidom.Attr):
                    node.value = str(values[name])
                else:
                    node.childNodes[:] = [self._document.createTextNode(str(values[name]))]
        if missing:
            self._add_properties(namespace, prefix, missing)

    def remove_properties(self, namespace: str, *names: str) -> None:
        """Remove the properties `names` of `namespace`, or all of them if none is given."""
        for node in list(self._iterate_nodes(namespace)):
            if not names or node.localName in names:
                self._unmodified_data = None
                if isinstance(node, minidom.Attr):
                    assert node.ownerElement
                    node.ownerElement.removeAttributeNode(node)
                else:
                    assert node.parentNode
                    node.parentNode.removeChild(node)

    def merge_packet(self, other: Xmp) -> None:
        """Append the top-level descriptions of `other`."""
        for target in self._document.getElementsByTagNameNS(RDF_NAMESPACE, "RDF")[:1]:
            for root in other._document.getElementsByTagNameNS(RDF_NAMESPACE, "RDF"):
                for description in root.childNodes:
                    if isinstance(description, minidom.Element):
                        self._unmodified_data = None
                        copy = target.appendChild(self._document.importNode(description, True))
                        for name, uri in _iterate_namespace_declarations(description):
                            if not copy.hasAttribute(name):
                                copy.setAttribute(name, uri)

    def _iterate_nodes(self, namespace: str) -> Iterator[minidom.Attr | minidom.Element]:
        for element in self._document.getElementsByTagName("*"):
            if element.namespaceURI == namespace:
                yield element
            yield from (a for a in element.attributes.values() if a.namespaceURI == namespace)

    def _add_properties(self, namespace: str, prefix: str, values: Mapping[str, object]) -> None:
        """Add `values` to a new description or, in Spherical Video V1, to the root element."""
        document = self._document
        parent = document.documentElement
        assert parent
        if rdf := document.getElementsByTagNameNS(RDF_NAMESPACE, "RDF"):
            parent = rdf[0].appendChild(document.createElementNS(RDF_NAMESPACE, "rdf:Description"))
            parent.setAttribute("xmlns:rdf", RDF_NAMESPACE)
        parent.setAttribute(f"xmlns:{prefix}", namespace)
        if rdf:
            parent.setAttributeNS(RDF_NAMESPACE, "rdf:about", "")
        for name, value in values.items():
            element = parent.appendChild(document.createElementNS(namespace, f"{prefix}:{name}"))
            element.appendChild(document.createTextNode(str(value)))


def _get_text(node: minidom.Attr | minidom.Element) -> str:
    return "".join(part.data for part in node.childNodes if isinstance(part, minidom.Text)).strip()


def _iterate_namespace_declarations(node: object) -> Iterator[tuple[str, str]]:
    """Yield the `xmlns` attributes of `node` and its ancestors, the innermost first."""
    while isinstance(node, minidom.Element):
        yield from (item for item in node.attributes.items() if item[0].startswith("xmlns"))
        node = node.parentNode
