"""Deals a group of steps' columns out into one object for each step.

With small batches, doing this in Python takes longer than copying the rows.
"""

from cpython.object cimport PyTypeObject
from cpython.sequence cimport PySequence_GetItem

cdef extern from "Python.h":
    object PyType_GenericAlloc(PyTypeObject *kind, Py_ssize_t items)
    int PyObject_GenericSetDict(object owner, object attributes, void *context) except -1


cdef inline _share(columns, Py_ssize_t step):
    if type(columns) is list:
        return [PySequence_GetItem(column, step) for column in <list>columns]
    if type(columns) is dict:
        return {key: PySequence_GetItem(column, step) for key, column in (<dict>columns).items()}
    return PySequence_GetItem(columns, step)


def assemble(type kind not None, Py_ssize_t count, dict own not None, dict shared not None):
    """Return `count` objects of `kind`, made without `__init__`, with these attributes.

    A value of `own` is a column (an array or tuple with an item for each object), or a list or dict
    of columns, which gives each object a list or dict. `shared` has the other attributes.
    """
    cdef Py_ssize_t step, i
    cdef dict template
    names, columns, template, objects = tuple(own), tuple(own.values()), shared | own, []
    for step in range(count):
        attributes = template.copy()
        for i in range(len(names)):
            attributes[names[i]] = _share(columns[i], step)
        made = PyType_GenericAlloc(<PyTypeObject *>kind, 0)
        PyObject_GenericSetDict(made, attributes, NULL)
        objects.append(made)
    return objects
