"""A profile store on loopback, over TLS. Usage: receiver.py PORT FUNCTION STATUS...

It answers each path's first requests with those statuses, and then takes them. For each request it
prints a line of JSON. OTLP is decoded by OpenTelemetry's own definitions; Pyroscope's request and
pprof, which have none on PyPI, by the numbers of their fields.
"""

import gzip
import http.server
import json
import ssl
import sys
import time

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import ExportProfilesServiceRequest

port, subject, *statuses = sys.argv[1:]
seen = {}


def fields(message, number):
    return [field.data for field in UnknownFieldSet(Empty.FromString(message)) if field.field_number == number]


def first_varint(packed):
    return fields(b"\x08" + packed[: next(i for i, byte in enumerate(packed) if byte < 128) + 1], 1)[0]


def pyroscope(body):
    samples, labels, named = 0, {}, False
    for series in fields(body, 1):
        labels |= {fields(pair, 1)[0].decode(): fields(pair, 2)[0].decode() for pair in fields(series, 1)}
        for raw in fields(series, 2):
            pprof = gzip.decompress(fields(raw, 1)[0])
            samples += sum(first_varint(fields(sample, 2)[0]) for sample in fields(pprof, 2))
            named |= subject.encode() in fields(pprof, 6)
            assert b"a secret comment" not in pprof
    return {"samples": samples, "labels": labels, "named": named}


def otlp(body):
    request = ExportProfilesServiceRequest.FromString(body)
    tables, samples, labels, named = request.dictionary, 0, {}, False
    for resource in request.resource_profiles:
        labels |= {pair.key: pair.value.string_value for pair in resource.resource.attributes}
        for profile in resource.scope_profiles[0].profiles:
            assert tables.string_table[profile.sample_type.unit_strindex] == "nanoseconds"
            for sample in profile.samples:
                assert len(sample.values) == len(sample.timestamps_unix_nano)
                assert all(0 <= at - profile.time_unix_nano < profile.duration_nano for at in sample.timestamps_unix_nano)
                samples += len(sample.values)
                for location in tables.stack_table[sample.stack_index].location_indices:
                    for line in tables.location_table[location].lines:
                        named |= tables.string_table[tables.function_table[line.function_index].name_strindex] == subject
    assert b"a secret comment" not in body
    return {"samples": samples, "labels": labels, "named": named}


class Store(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
        decoded = {"/push.v1.PusherService/Push": pyroscope, "/v1development/profiles": otlp}[self.path](body)
        count = seen[self.path] = seen.get(self.path, 0) + 1
        status = int(statuses[count - 1]) if count <= len(statuses) else 200
        headers = {name.lower(): value for name, value in self.headers.items()}
        print("request", json.dumps(decoded | {"path": self.path, "status": status, "headers": headers, "time": time.time()}), flush=True)
        self.send_response(status)
        self.send_header("Retry-After", "4" if status == 429 else "0")
        self.send_header("Content-Length", "0")
        self.end_headers()


server = http.server.HTTPServer(("127.0.0.1", int(port)), Store)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("server.pem", "server.key")
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
