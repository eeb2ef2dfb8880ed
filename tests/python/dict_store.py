import sluice


class DictStore(sluice.ObjectStore):
    """Keeps each value as it is given, with its ObjectInfo."""

    def __init__(self, values=()):
        self.objects = {}
        for key, value in dict(values).items():
            self.add(key, value)

    def add(self, key, value):
        self.objects[key] = sluice.ObjectInfo(key, 0, len(value)), value

    def values(self):
        return {key: bytes(value) for key, (_, value) in self.objects.copy().items()}

    def totals(self):
        sizes = [info.size for info, _ in self.objects.copy().values()]
        return sum(sizes), len(sizes)

    def list(self):
        return (info for info, _ in self.objects.copy().values())

    def read(self, key):
        return self.objects.get(key)

    def reserve(self, info):
        return bytearray(info.size)

    def accept(self, info, buffer):
        if info.key in self.objects and self.objects[info.key][0].version >= info.version:
            return False
        self.objects[info.key] = info, buffer
        return True

    def drop(self, key, version):
        if key in self.objects and self.objects[key][0].version == version:
            del self.objects[key]
