"""Call back through opcodes so rare that a PGO build keeps them in the loop's cold part."""


class Rare:
    def busy(self, *_):
        for _ in range(1000):
            pass

    __pos__ = __ipow__ = __ixor__ = __imatmul__ = __delitem__ = __irshift__ = busy


def main():
    print("ready", flush=True)
    while True:
        a = b = c = d = e = Rare()
        a **= 1
        b ^= 1
        c @= 1
        d >>= 1
        del e[+e]


main()
