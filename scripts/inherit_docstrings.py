"""For the reference: gives a method with no docstring that of the method which it overrides, as editors do.

The copy belongs to the overriding method, so the strict build checks its parameters against that signature.
"""

import griffe


class InheritDocstrings(griffe.Extension):
    def on_class(self, *, cls, **_):
        for name, member in cls.members.items():
            if not member.is_alias and member.docstring is None:
                overridden = [base.members[name].docstring for base in cls.mro() if name in base.members]
                if found := next(filter(None, overridden), None):
                    member.docstring = griffe.Docstring(
                        found.value, parent=member, parser=found.parser, parser_options=found.parser_options
                    )
