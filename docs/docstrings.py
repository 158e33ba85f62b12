"""Adapts what Griffe reads from the source to what a user of the API needs."""

import re

import griffe

# A line of NumPy's style such as "alpha : float" or "copy_X, tol".
ENTRY = re.compile(r"^([\w*]+(?:, [\w*]+)*)(?: : (.+))?$", re.MULTILINE)


def keep_entries_as_written(docstring):
    """Griffe splits "a, b" in two, and gives b the type and the default of a."""
    written = {}
    for names, kind in ENTRY.findall(docstring.value):
        written.setdefault(names.split(", ")[0], (names, kind.replace("`", "") or None))
    for section in docstring.parsed:
        if section.kind is griffe.DocstringSectionKind.parameters:
            section.value = [entry for entry in section.value if entry.name in written]
            for entry in section.value:
                entry.name, entry.annotation = written[entry.name]
                entry.value = None  # The signature shows the defaults.
        elif section.kind is griffe.DocstringSectionKind.attributes:
            for entry in section.value:
                if isinstance(entry.annotation, str):
                    entry.annotation = entry.annotation.replace("`", "")


class PublicView(griffe.Extension):
    def on_function(self, *, func, **_):
        if func.docstring:
            keep_entries_as_written(func.docstring)

    def on_class(self, *, cls, **_):
        if cls.docstring:
            if "estimators" in cls.path and "__init__" not in cls.all_members:
                # The constructor is scikit-learn's, whose source Griffe does not read.
                unchecked = {"warn_unknown_params": False, "warn_missing_types": False}
                cls.docstring.parser_options = {**cls.docstring.parser_options, **unchecked}
            keep_entries_as_written(cls.docstring)
        ancestors = {base.name for base in cls.mro()}
        if "Result" in ancestors or cls.name == "System":  # Only the library makes these.
            cls.members.pop("__init__", None)
        if "Estimator" in ancestors:  # These would repeat the parameters.
            for name, member in list(cls.members.items()):
                if member.is_attribute and (not member.docstring or name == "classes_"):
                    del cls.members[name]
        if cls.name == "Status":  # Each value would be labelled as two kinds of attribute.
            for member in cls.members.values():
                member.labels.clear()
