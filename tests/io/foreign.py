"""Gauge files as other programs write them, site by site, with no code of lqcd's."""

import functools
import itertools
import struct
import zlib

import numpy as np

DIMS = (4, 2, 8, 6)


def random_links(dims=DIMS, seed=0, roughness=0.4):
    """SU(3) links [t, z, y, x, mu, 3, 3] near the identity."""
    shape = (*dims[::-1], 4, 3, 3)
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    q, r = np.linalg.qr(np.eye(3) + roughness * (real + 1j * imaginary))
    q = q * np.sign(r.diagonal(0, -2, -1).real)[..., None, :]
    return q / np.linalg.det(q)[..., None, None] ** (1 / 3)


def plaquette(links):
    def shifted(mu, by):
        return np.roll(links[..., mu, :, :], -1, axis=3 - by)

    loops = [
        links[..., mu, :, :] @ shifted(nu, mu) @ (links[..., nu, :, :] @ shifted(mu, nu)).conj().mT
        for mu, nu in itertools.combinations(range(4), 2)
    ]
    return np.linalg.trace(np.array(loops)).real.mean() / 3


def link_trace(links):
    return np.linalg.trace(links).real.mean() / 3


def as_stored(links, bits=64, rows=3):
    """What a reader should make of the links once they have been in a file."""
    links = links.astype(f"c{bits // 4}").astype(complex)
    if rows == 2:
        for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
            minor = links[..., 0, j] * links[..., 1, k] - links[..., 0, k] * links[..., 1, j]
            links[..., 2, i] = minor.conj()
    return links


def site_bytes(links, bits=64, rows=3, order=">"):
    return [
        links[site][:, :rows].astype(f"{order}c{bits // 4}").tobytes() for site in np.ndindex(links.shape[:4])
    ]


def rotated_sums(words):
    sums = [0, 0]
    for place, word in enumerate(words):
        for i, by in enumerate((place % 29, place % 31)):
            sums[i] ^= (word << by | word >> (32 - by)) & 0xFFFFFFFF
    return tuple(sums)


def lime(records):
    return b"".join(
        struct.pack(">IHHQ128s", 0x456789AB, 1, 0xC000, len(data), name.encode())
        + data
        + bytes(-len(data) % 8)
        for name, data in records.items()
    )


def scidac_checksum(sites):
    return b"<scidacChecksum><suma>%x</suma><sumb>%x</sumb></scidacChecksum>\0" % rotated_sums(
        map(zlib.crc32, sites)
    )


def ildg_records(links, bits=64, rows=3):
    lt, lz, ly, lx = links.shape[:4]
    sites = site_bytes(links, bits, rows)
    layout = f"<field>su3gauge</field><precision> {bits} </precision>" + "<rows>2</rows>" * (rows == 2)
    extents = f"<lx>{lx}</lx><ly>{ly}</ly><lz>{lz}</lz><lt>{lt}</lt>"
    return {
        "xlf-info": f"plaquette = {plaquette(links):.12f}\n trajectory nr = 7\n".encode(),
        "ildg-format": f"<ildgFormat>{layout}{extents}</ildgFormat>".encode(),
        "ildg-binary-data": b"".join(sites),
        "scidac-checksum": scidac_checksum(sites),
    }


def ildg(links, bits=64, rows=3):
    return lime(ildg_records(links, bits, rows))


def scidac(links, bits=64):
    sites = site_bytes(links, bits)
    layout = f"<precision>{'F' if bits == 32 else 'D'}</precision><colors>3</colors><datacount>4</datacount>"
    return lime(
        {
            "scidac-private-file-xml": b"<dims>%d %d %d %d </dims><volfmt>0</volfmt>\0" % links.shape[3::-1],
            "scidac-private-record-xml": layout.encode(),
            "scidac-binary-data": b"".join(sites),
            "scidac-checksum": scidac_checksum(sites),
        }
    )


def nersc(links, bits=64, rows=3, order=">", **changes):
    """`changes` replace header values, and None leaves a key out."""
    data = b"".join(site_bytes(links, bits, rows, order))
    header = {
        "DATATYPE": "4D_SU3_GAUGE" if rows == 2 else "4D_SU3_GAUGE_3x3",
        **{f"DIMENSION_{mu + 1}": links.shape[3 - mu] for mu in range(4)},
        "PLAQUETTE": f"{plaquette(links):.10f}",
        "LINK_TRACE": f"{link_trace(links):.10f}",
        "CHECKSUM": f"{sum(struct.unpack(f'{order}{len(data) // 4}I', data)) % 2**32:x}",
        "FLOATING_POINT": f"IEEE{bits}{'BIG' if order == '>' else 'LITTLE'}",
        **changes,
    }
    lines = "".join(f"{key} = {value}\n" for key, value in header.items() if value is not None)
    return f"BEGIN_HEADER\n{lines}END_HEADER\n".encode() + data


def milc(links, bits=32, order=">"):
    data = b"".join(site_bytes(links, bits, order=order))
    sums = rotated_sums(struct.unpack(f"{order}{len(data) // 4}I", data))
    return struct.pack(f"{order}5i64si2I", 20103, *links.shape[3::-1], b"today", 0, *sums) + data


def old_milc(links, order="<"):
    return struct.pack(f"{order}5i2f", 59354, *links.shape[3::-1], 5.6, 0.01) + b"".join(
        site_bytes(links, 32, order=order)
    )


def ddalphaamg(links):
    matrices = [links[site][mu] for site in np.ndindex(links.shape[:4]) for mu in (3, 2, 1, 0)]
    return struct.pack("<4id", *links.shape[:4], 3 * plaquette(links)) + np.array(matrices, "<c16").tobytes()


def lone_record(links, bits=64):
    return lime({"ildg-binary-data": b"".join(site_bytes(links, bits))})


def spinor_records(spinor, kind="source", bits=64):
    """As tmLQCD writes one flavour, as a "source" or a "propagator"."""
    lt, lz, ly, lx = spinor.shape[:4]
    sites = [site.astype(f">c{bits // 4}").tobytes() for site in spinor.reshape(-1, 12)]
    extents = f"<lx>{lx}</lx><ly>{ly}</ly><lz>{lz}</lz><lt>{lt}</lt>"
    return {
        f"etmc-{kind}-format": f"<precision>{bits}</precision><flavours>1</flavours>{extents}".encode(),
        "scidac-binary-data": b"".join(sites),
        "scidac-checksum": scidac_checksum(sites),
    }


def openqcd(links):
    lt, lz, ly, lx = links.shape[:4]
    matrices = []
    for t, x, y, z in np.ndindex(lt, lx, ly, lz):
        if (t + x + y + z) % 2:
            matrices += [links[t, z, y, x, 3], links[t - 1, z, y, x, 3]]
            matrices += [links[t, z, y, x, 0], links[t, z, y, x - 1, 0]]
            matrices += [links[t, z, y, x, 1], links[t, z, y - 1, x, 1]]
            matrices += [links[t, z, y, x, 2], links[t, z - 1, y, x, 2]]
    return struct.pack("<4id", lt, lx, ly, lz, 3 * plaquette(links)) + np.array(matrices, "<c16").tobytes()


_ENDS = {">": "big", "<": "little"}

# name: (writer, bits, rows)
KINDS = {
    **{
        f"ILDG-{bits}-{rows}": (functools.partial(ildg, bits=bits, rows=rows), bits, rows)
        for bits, rows in itertools.product((32, 64), (2, 3))
    },
    **{f"SciDAC-{bits}": (functools.partial(scidac, bits=bits), bits, 3) for bits in (32, 64)},
    **{
        f"NERSC-{bits}-{rows}-{end}": (
            functools.partial(nersc, bits=bits, rows=rows, order=order),
            bits,
            rows,
        )
        for bits, rows, (order, end) in itertools.product((32, 64), (2, 3), _ENDS.items())
    },
    **{f"MILC-{end}": (functools.partial(milc, order=order), 32, 3) for order, end in _ENDS.items()},
    **{f"MILC-old-{end}": (functools.partial(old_milc, order=order), 32, 3) for order, end in _ENDS.items()},
    "openQCD": (openqcd, 64, 3),
    "DDalphaAMG": (ddalphaamg, 64, 3),
}
ONE_OF_EACH = ("ILDG-64-3", "SciDAC-32", "NERSC-32-2-little", "MILC-big", "openQCD", "DDalphaAMG")


def save(path, kind, links):
    """Write a file of that kind, and return the links that it holds."""
    writer, bits, rows = KINDS[kind]
    path.write_bytes(writer(links))
    return as_stored(links, bits, rows)
