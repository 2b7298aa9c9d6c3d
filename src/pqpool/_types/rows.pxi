# Row: a tuple that knows the names of its values.

cdef extern from "_types/row.h":
    object row_type_new(object (*subscript)(object, object), object (*attribute)(object, object))
    object PyObject_GenericGetAttr(object row, object name)
    void* row_columns(object row)
    object tuple_subscript(object row, object key)


cdef class RowNames:
    cdef int set_names(self, tuple names) except -1:
        self.names = names
        self.positions = {}
        for position, name in enumerate(names):
            self.positions[name] = -1 if name in self.positions else position
        self.attributes = {
            name: position for name, position in self.positions.items()
            if name not in ("keys", "get", "items") and not name.startswith("__")
        }
        return 0


cdef object row_subscript(row, key):
    if isinstance(key, str):
        columns = <RowNames>row_columns(row)
        position = columns.positions.get(key)
        if position is None:
            raise KeyError(key)
        if <Py_ssize_t>position < 0:
            raise KeyError(stands_twice(key))
        key = position
    return tuple_subscript(row, key)


cdef object row_attribute(row, name):
    position = (<RowNames>row_columns(row)).attributes.get(name)
    if position is None:
        return PyObject_GenericGetAttr(row, name)
    if <Py_ssize_t>position < 0:
        raise AttributeError(stands_twice(name))
    return (<tuple>row)[<Py_ssize_t>position]


cdef str stands_twice(name):
    return f"{name!r} names more than one column; give each an alias, or use its position"


cdef tuple names_of(row):
    if type(row) is not ROW:
        raise TypeError("not a Row")
    return (<RowNames>row_columns(row)).names


def _row_keys(self):
    """The names of the columns."""
    return names_of(self)


def _row_get(self, name, default=None):
    """The value of the column with that name, if there is one."""
    return row_subscript(self, name) if name in names_of(self) else default


def _row_items(self):
    """The name and the value of each column."""
    return list(zip(names_of(self), self))


def _row_repr(self):
    return f"Row({', '.join([f'{name}={value!r}' for name, value in zip(names_of(self), self)])})"


def _row_reduce(self):
    return _restore_row, (names_of(self), tuple(self))


cdef object make_row(RowNames names, values):
    row = row_new(ROW, names, len(values))
    for position, value in enumerate(values):
        row_set(row, position, value)
    return row


def _restore_row(tuple names, tuple values):
    cdef RowNames known = RowNames()
    known.set_names(names)
    return make_row(known, values)


ROW = row_type_new(row_subscript, row_attribute)
Row = ROW
Row.__doc__ = 'One row: a tuple that also answers to `row.name`, `row["name"]`, `get`, `keys`, `items` and `dict(row)`.'
Row.keys, Row.get, Row.items = _row_keys, _row_get, _row_items
Row.__repr__ = _row_repr
Row.__reduce__ = _row_reduce
_restore_row.__module__ = "pqpool._core"  # pickles must open in every later version, wherever this code then is
