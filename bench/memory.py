"""Compare each stage's planned memory with its peak, on three processes under load.

The model is the zoo's 1B one made deep enough to take over 4 GB, unless another is given.
"""

import argparse
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor

from models import model_path
from servers import BATON, Server, free_port, fresh_tokens, plan, stop_and_weigh

CLIENTS = 16


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench memory", description=__doc__)
    parser.add_argument("--model", default="Deep", help="a GGUF file")
    model = model_path(parser.parse_args().model)
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    with tempfile.TemporaryDirectory(dir=BATON.parent) as cache:
        own = ["-t", "1", "-ngl", "0", "--cache-dir", cache]
        flags = ["-m", str(model), "--workers", ",".join(addresses), "-c", "4096", *own]
        workers = [
            subprocess.Popen(
                [BATON, "worker", "--listen", address, *own], stderr=subprocess.DEVNULL
            )
            for address in addresses
        ]
        try:
            stages = plan(flags)["stages"]
            # Whole steps, as they would be under more load than this machine can take.
            with Server([BATON, "serve", *flags, "--chunk", 512]) as head:
                head.complete(fresh_tokens(1024), 4)
                with ThreadPoolExecutor(CLIENTS) as pool:
                    list(pool.map(lambda _: head.complete(fresh_tokens(8), 8), range(CLIENTS)))
        finally:
            peaks = [stop_and_weigh(worker) for worker in workers]
    print(f"{model.stem}, {model.stat().st_size / 1e9:.1f} GB\n")
    print("| Layers | Planned, MiB | Peak, MiB | Ratio |\n" + "| --- " * 4 + "|")
    for stage, peak in zip(stages, [*peaks, head.peak_bytes], strict=True):
        planned = stage["memory_bytes"]
        first, end = stage["layers"]
        print(f"| [{first}, {end}) | {planned >> 20} | {peak >> 20} | {planned / peak:.2f} |")


if __name__ == "__main__":
    main()
