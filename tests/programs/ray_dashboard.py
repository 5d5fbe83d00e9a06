"""Asks a Ray cluster's dashboard for a busy worker's stack and flame graph, and saves both."""

import hashlib
import os
import urllib.request

import ray


@ray.remote
class Hasher:
    def pid(self):
        return os.getpid()

    def crunch(self):
        open("began", "w").close()
        hashlib.pbkdf2_hmac("sha256", b"x", b"y", 2**31 - 1)


os.environ["RAY_DASHBOARD_ENABLE_PROFILING"] = "1"
context = ray.init(num_cpus=1, include_dashboard=True, object_store_memory=100 << 20)
hasher = Hasher.remote()
pid, node = ray.get(hasher.pid.remote()), ray.get_runtime_context().get_node_id()
running = hasher.crunch.remote()
while not os.path.exists("began"):
    ray.wait([running], timeout=0.1)
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
with open(os.path.expanduser("~/.ray/auth_token")) as token:  # which `init` has just made
    direct.addheaders = [("Authorization", f"Bearer {token.read().strip()}")]
for page in "cpu_profile", "traceback":
    url = (
        f"http://{context.dashboard_url}/worker/{page}?pid={pid}&node_id={node}&native=1&duration=2"
    )
    with open(page, "wb") as saved:
        saved.write(direct.open(url).read())
ray.shutdown()
