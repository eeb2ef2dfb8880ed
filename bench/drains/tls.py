"""A drain with TLS, beside the limit that the plain path and the cipher set for it.

The limit is the plain drain's time plus the cipher's on both ends, divided among the cores. A drain
falls short of it by OpenSSL's work for each record, and the copies into and out of its buffers.
"""

import os
import subprocess
from contextlib import ExitStack

from .fleet import Fleet
from .machine import KIB, MIB
from .results import Results

MIXES = {"64 x 16 MiB": (64, 16 * MIB), "100,000 x 4 KiB": (100_000, 4 * KIB)}


def cipher_rate(cores: int = 1) -> float:
    """The bytes a second that so many cores encrypt, in pieces of the size of a TLS record."""
    words = f"openssl speed -multi {cores} -mr -seconds 1 -bytes 16384 -evp aes-128-gcm".split()
    output = subprocess.check_output(words, stderr=subprocess.DEVNULL, text=True)
    return float(output.rpartition(":")[2])


def tls(_: ExitStack, repeats: int) -> Results:
    results = Results("TLS on loopback")
    cores = len(os.sched_getaffinity(0))
    for mix, (count, size) in MIXES.items():
        with Fleet() as plain, Fleet(tls=True) as encrypted:
            plain.load(count, size)
            encrypted.load(count, size)
            for _repeat in range(repeats):
                cipher, plain_rate = cipher_rate(), plain.hand_on().rate
                limit = 1 / (1 / plain_rate + 2 / cipher / cores)
                rate = encrypted.hand_on().rate
                results.add("AES-128-GCM, one core", cipher / 1e9, "GB/s")
                results.add("AES-128-GCM, all cores", cipher_rate(cores) / 1e9, "GB/s")
                results.add(f"{mix}, plain", plain_rate / 1e9, "GB/s")
                results.add(f"{mix}, limit", limit / 1e9, "GB/s")
                results.add(f"{mix}, with TLS", rate / 1e9, "GB/s", f"{mix}, limit")
    return results
