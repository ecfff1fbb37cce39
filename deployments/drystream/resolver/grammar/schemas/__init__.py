"""From a schema to the rules of its values, in the syntax that a family writes.

The rules may allow more than the schema does, since a validator has the last word.
They allow less in two ways only: an object's declared keys come in order, and it has
others only if the schema asks for them.
"""
