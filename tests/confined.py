"""Runs a command under a container's seccomp profile: confined.py PROFILE REFUSED COMMAND…

The calls in REFUSED, with commas between them, fail as under Docker's default profile. Any other
that the profile lacks kills the command, so that it cannot go unnoticed.
"""

import ctypes
import errno
import json
import os
import sys

ALLOW, ERRNO, KILL, MASKED_EQ = 0x7FFF0000, 0x00050000, 0x80000000, 7


class Comparison(ctypes.Structure):
    _fields_ = [
        ("index", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    ]


profile, refused, *command = sys.argv[1:]
library = ctypes.CDLL("libseccomp.so.2")
library.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(library.seccomp_init(KILL))
with open(profile) as file:
    for rule in json.load(file)["syscalls"]:
        comparisons = [
            Comparison(each["index"], MASKED_EQ, each["value"], 0) for each in rule.get("args", [])
        ]
        for name in rule["names"]:
            code = errno.EPERM if name in refused.split(",") else rule.get("errnoRet")
            call = library.seccomp_syscall_resolve_name(name.encode())
            array = (Comparison * len(comparisons))(*comparisons)
            library.seccomp_rule_add_array(
                rules, ERRNO | code if code else ALLOW, call, len(array), array
            )
assert library.seccomp_load(rules) == 0
os.execv(command[0], command)
