"""Writes the first inputs of the fuzzers of file formats. usage: seeds.py FOLDER_OF_ZARR_3"""

import bz2
import gzip
import json
import lzma
import sqlite3
import struct
import sys
import zlib
from pathlib import Path


def entry(path, content):
    text = content if isinstance(content, bytes) else json.dumps(content, separators=(",", ":")).encode()
    return f"\n=={path}\n".encode() + text


def array(name, axes, values, **attributes):
    """Of format 2. `axes` gives the length of each dimension."""
    shape = list(axes.values())
    metadata = {"zarr_format": 2, "shape": shape, "chunks": shape, "dtype": "<f4", "fill_value": -1}
    return (
        entry(f"{name}/.zarray", metadata)
        + entry(f"{name}/.zattrs", {"_ARRAY_DIMENSIONS": list(axes), **attributes})
        + entry(f"{name}/{'.'.join('0' * len(shape)) or 0}", struct.pack(f"<{len(values)}f", *values))
    )


TIME = array("time", {"time": 2}, [0, 6], units="hours since 2020-01-01", calendar="noleap", bounds="bounds")
BOX = array("latitude", {"y": 2}, [1, 0]) + array("longitude", {"x": 3}, [0, 180, 360])
PLANE = array("y", {"y": 2}, [0, 9], units="km") + array("x", {"x": 3}, [9, 5, 1], units="km")
CUBE, WIND = {"time": 2, "y": 2, "x": 3}, {"grid_mapping": "map", "coordinates": "level"}
MAPS = [
    {
        "grid_mapping_name": "rotated_latitude_longitude",
        "grid_north_pole_latitude": 40,
        "grid_north_pole_longitude": 9,
    },
    {
        "grid_mapping_name": "lambert_conformal_conic",
        "standard_parallel": [30, 60],
        "latitude_of_projection_origin": 45,
        "longitude_of_central_meridian": 0,
    },
]
seeds = [
    TIME
    + BOX
    + array("bounds", {"time": 2, "two": 2}, [-6, 0, -6, 6])
    + array("tp", CUBE, range(12), scale_factor=2),
    TIME + BOX + array("step", {"step": 2}, [6, 12], units="h") + array("tp", {"step": 2, **CUBE}, range(24)),
    TIME + BOX + array("u", {"expver": 2, **CUBE}, range(24)) + array("v", {"number": 2, **CUBE}, range(24)),
    TIME + BOX + array("u", CUBE, range(12), cell_methods="area: time_0: maximum (interval: 1 hour) x: mean"),
    TIME
    + BOX
    + array("tcc", CUBE, [i / 11 for i in range(12)], units="%")
    + array("tp_6h", CUBE, range(12), units="m", long_name="rainfall"),
    TIME
    + BOX
    + array("tp", CUBE, range(12))
    .replace(b'"fill_value":-1', b'"fill_value":null')
    .replace(b"/0.0.0", b"/0.0"),
]
for mapping in MAPS:
    winds = b"".join(array(n, CUBE, range(12), standard_name=f"{a}_wind", **WIND) for n, a in ("ux", "vy"))
    seeds.append(
        TIME + PLANE + array("map", {}, [0], **mapping) + array("level", {}, [850], units="hPa") + winds
    )

MASS = {"Time": 1, "south_north": 2, "west_east": 2}
WRF = {"MAP_PROJ": 1, "TRUELAT1": 30, "TRUELAT2": 60, "STAND_LON": 9, "CEN_LAT": 45, "CEN_LON": 9, "DX": 9e3}
WRF |= {"DY": 9e3, "WEST-EAST_GRID_DIMENSION": 3, "SOUTH-NORTH_GRID_DIMENSION": 3}
START = {"SIMULATION_START_DATE": "2020-01-01_00:00:00"}
STAGGERED = (
    array("XTIME", {"Time": 1}, [60], units="minutes since simulation start")
    + array("tcc", MASS, range(4))
    + array("U", {"Time": 1, "south_north": 2, "west_east_stag": 3}, range(6))
    + array("V", {"Time": 1, "south_north_stag": 3, "west_east": 2}, range(6))
)
seeds += [
    json.dumps(WRF | START).encode() + STAGGERED,
    STAGGERED + array("XLAT", MASS, [44, 44, 45, 45]) + array("XLONG", MASS, [8, 9, 8, 9]),
    json.dumps({"uuidOfHGrid": "c6b12daa91ad64045b26c1b6452a2a20"}).encode()
    + array("time", {"time": 2}, [20200101, 20200102], units="day as %Y%m%d.%f")
    + array("clat", {"cell": 3}, [0, 1, 1])
    + array("clon", {"cell": 3}, [0, 0, 1])
    + array("u", {"time": 2, "ncells": 3}, range(6)),
]


def stored(folder, name):
    metadata = json.loads((folder / "zarr.json").read_text())
    metadata["chunk_key_encoding"]["configuration"]["separator"] = "."
    key = ["c", *"0" * len(metadata["shape"])]
    return entry(f"{name}/zarr.json", metadata) + entry(
        f"{name}/{'.'.join(key)}", folder.joinpath(*key).read_bytes()
    )


source = Path(sys.argv[1])
axes = b"".join(stored(source / name, name) for name in ("time", "latitude", "longitude"))
seeds += [axes + stored(source / name, "u") for name in ("default", "tiles", "shards", "turned", "packed")]
for i, seed in enumerate(seeds):
    Path(f"zarr/{i}").write_bytes(seed)

sections = [(1, 0), (3, 0), (4, 0), (5, 0), (6, 0), (7, 0), (4, 0), (5, 0), (6, 254), (7, 0)]
body = b"".join(struct.pack(">IBB", 6, *section) for section in sections) + b"7777"
Path("grib/two").write_bytes(b"GRIB\0\0\0\2" + struct.pack(">Q", 16 + len(body)) + body)

for i, text in enumerate(
    ["kg m**-2\nm", "degC\nK", "days since 1-1-1 00:00:0.0 -6:00\nnoleap", "x_wind_10m\n", "u100\n100 hPa"]
):
    Path(f"units/{i}").write_text(text)

for i, text in enumerate(
    [
        "GEO = 0.5 * PV + -32.0",
        "26-AUG-2010;04:00:00.000",
        "mm/(5 min)",
        "+proj=stere +lat_0=90N +lon_0=0.0 +lat_ts=60.0 +a=6378.137 +b=6356.752 +x_0=0",
        "+proj=laea +lat_0=55 +lon_0=10 +ellps=WGS84 +units=m",
        "+proj=lcc +lat_1=49 +lat_2=51 +R=6371000",
        "+proj=merc +k=1 +a=6378137 +rf=298",
        "+proj=somerc +lat_0=46d57'8\"N +lon_0=7.44 +x_0=2600000 +ellps=bessel +towgs84=674,15,405",
        "+proj=utm +zone=33 +south +datum=WGS84",
        "+proj=geos +h=35785831 +sweep=x",
        'PROJCS["a",GEOGCS["b",DATUM["c",SPHEROID["d",6378137,298]],PRIMEM["e",0],UNIT["degree",0.01745]],'
        'PROJECTION["Transverse_Mercator"],PARAMETER["central_meridian",27],UNIT["metre",1]]',
        'id,file_name,file_index,img_type,time_utc,minute_offsets\r\nS1,"a.h5",0,vil,2019-06-01 18:30,-119',
    ]
):
    Path(f"radar/{i}").write_text(text)


def npy(code, shape, content):
    header = f"{{'descr': '{code}', 'fortran_order': False, 'shape': {shape}, }}".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + content


def indices(*values):
    return npy("<i4", (len(values),), struct.pack(f"<{len(values)}i", *values))


for form in (b"csr", b"csc", b"coo"):
    parts = [npy("|S3", (), form), indices(2, 2), npy("<f4", (3,), struct.pack("<3f", 1, 2, 3))]
    parts += [indices(0, 2, 3), indices(0, 1, 1), indices(0, 0, 1), indices(0, 1, 1)]
    Path("matrix", form.decode()).write_bytes(b"==".join(parts))

for i, case in enumerate(json.loads(Path("stores/cases.json").read_text())[:60]):
    Path(f"definition/{i}").write_text(json.dumps(case["definition"]))

chunk = bytes(range(64))
chains = [
    ([{"id": "delta", "dtype": "<i4", "astype": ">i2"}, {"id": "bz2"}], bz2.compress(chunk[:32])),
    ([{"id": "fixedscaleoffset", "scale": 3, "offset": 1, "dtype": "<f8", "astype": "u1"}], chunk[:8]),
    ([{"id": "astype", "encode_dtype": "<f8", "decode_dtype": "<i8"}, {"id": "lzma"}], lzma.compress(chunk)),
    ([{"id": "shuffle", "elementsize": 4}, {"id": "zlib"}], zlib.compress(chunk)),
    ([{"id": "packbits"}, {"id": "lz4"}], struct.pack("<IB", 9, 0x90) + chunk[:9]),
    ([{"id": "crc32"}], struct.pack("<I", zlib.crc32(chunk)) + chunk),
    ([{"id": "delta", "dtype": "<f4"}, {"id": "fletcher32"}], bytes(68)),
]
for i, (codecs, encoded) in enumerate(chains):
    Path(f"codecs/{i}").write_bytes(json.dumps(codecs).encode() + b"\0" + encoded)

behind_header = b"a GRIB file" + b"GRIB\0\0\x28\1\0\0\x1c" + bytes(25) + b"7777"
for i, pack in enumerate([bytes, gzip.compress, bz2.compress, lzma.compress]):
    Path(f"signature/{i}").write_bytes(pack(behind_header) * 2)

for i, text in enumerate(
    [
        "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken>"
        "<Contents><Key>a/b&amp;c</Key><LastModified>2024-03-01T06:00:00.000Z</LastModified>"
        "<ETag>&#34;1&#x22;</ETag><Size>3</Size></Contents>"
        "<CommonPrefixes><Prefix>a/d/</Prefix></CommonPrefixes></ListBucketResult>",
        """<a href="../">..</a><A HREF='/a/b%20c/'><a href=./d.grib2.bz2><a href="?C=N">""",
        "bytes 0-99/1000",
    ]
):
    Path(f"listing/{i}").write_text(text)

for i, text in enumerate(["https://u:p%40@[::1]:9/a b/*.nc?X-Amz-Date=1&file=2#f", "S3://bucket/a?/"]):
    Path(f"address/{i}").write_text(text)

for i, text in enumerate(
    [
        'station,lat,lon,elevation,time,2t,10si (kt),tp_6h\n"a ""b""",60.1,5,9,2024-03-01T06Z,3.5,4,0.2\n',
        "Title\r\nid;lat;lon;date;hour;z_500;rain\r\n;;;;UTC+1;m;mm/h\r\n1;60,5;5;13/03/24;7;5.500,5;NA\r\n",
        "lat\tlon\tyear\tmonth\tday\ttime\ttz\ttemp °F\n1\t2\t2024\t3\t1\t6:00 PM\t-05:00\t50\n",
        "1 0 4\n3\nTT 0\nFF 0\nPE3 3\n01001 70.9 -8.6 9.0 269.6E+00 -99 0.80\n",
        "1 2\n9\n1001 70.9 -8.6 9.0 8 199 9.2 269.6 88 1008.9 0.1\n",
    ]
):
    Path(f"stations/{i}").write_text(text, encoding="utf-16" if "\t" in text else "utf-8")
with sqlite3.connect("stations/harp") as database:
    database.executescript(
        "PRAGMA page_size = 512; CREATE TABLE SYNOP(valid_dttm, SID, lat, lon, elev, T2m, AccPcp6h);"
        "INSERT INTO SYNOP VALUES(1709272800, 1001, 70.9, -8.6, 9, 269.6, 0.8);"
        "CREATE TABLE SYNOP_params(parameter, accum_hours, units);"
        "INSERT INTO SYNOP_params VALUES('T2m', 0, 'K')"
    )
