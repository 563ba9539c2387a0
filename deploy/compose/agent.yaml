# Every site's agent, with two instances of a service that leaks with each request.
name: vm
controller: paris
instances:
  - pool: shop
    port: 9001
    count: 2
    memory_limit: 128MiB
    process:
      command: [panacea-lab, serve, --host, 0.0.0.0, --leak, memory, --per-request, 128KiB, --limit, 128MiB]
