/* Row is a real tuple that keeps its shared RowNames in one more item, past its visible length.
 * Cython cannot subclass tuple, and a subclass in Python would need a __dict__ for each row. */
#include <Python.h>

#define row_columns(row) (((PyTupleObject *)(row))->ob_item[Py_SIZE(row)])

static inline void
row_dealloc(PyObject *row)
{
    PyTypeObject *type = Py_TYPE(row);
    PyObject_GC_UnTrack(row);
    for (Py_ssize_t i = 0; i <= Py_SIZE(row); i++)
        Py_XDECREF(((PyTupleObject *)row)->ob_item[i]);
    PyObject_GC_Del(row);
    Py_DECREF(type);
}

static inline PyObject *
row_type_new(binaryfunc subscript, getattrofunc attribute)
{
    PyType_Slot slots[] = {
        {Py_tp_dealloc, row_dealloc}, {Py_mp_subscript, subscript}, {Py_tp_getattro, attribute}, {0, NULL}};
    PyType_Spec spec = {"pqpool.Row", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    return PyType_FromSpecWithBases(&spec, (PyObject *)&PyTuple_Type);
}

/* The row starts unknown to the collector: most hold only scalars, and tracking them is costly. */
static inline PyObject *
row_new(PyObject *type, PyObject *columns, Py_ssize_t width)
{
    PyTupleObject *row = PyObject_GC_NewVar(PyTupleObject, (PyTypeObject *)type, width + 1);
    if (row == NULL)
        return NULL;
    memset(row->ob_item, 0, width * sizeof(PyObject *));
    row->ob_item[width] = Py_NewRef(columns);
    Py_SET_SIZE(row, width);
#if PY_VERSION_HEX >= 0x030E0000
    row->ob_hash = -1;
#endif
    return (PyObject *)row;
}

static inline void
row_set(PyObject *row, Py_ssize_t index, PyObject *value)
{
    ((PyTupleObject *)row)->ob_item[index] = Py_NewRef(value);
    if (PyType_IS_GC(Py_TYPE(value)) && (PyDict_Check(value) || PyObject_GC_IsTracked(value))
        && !PyObject_GC_IsTracked(row))
        PyObject_GC_Track(row);
}

#define tuple_subscript(row, key) PyTuple_Type.tp_as_mapping->mp_subscript(row, key)
