"""What the log says happened: a subject's `timeline`, each memory's `versions`, the `queries` over
those, and the `citation` of search hits.
"""
