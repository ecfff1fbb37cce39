"""A cheaper wire for the calls from the proxy to a gateway, and from a gateway onwards.

Serve still does the routing, queueing, counting, logging and draining. A link replaces
only gRPC, whose Python side costs more than all our work for a request. It is one TCP
connection for all the calls between two processes, so messages that are ready together
share a write. Where a replica offers no link, Serve's own transport is used.
"""
