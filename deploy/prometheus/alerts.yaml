# Alerts about Panacea and the pools it protects. docs/runbook.md has a section for each.
# They assume that the scrape jobs are called panacea-controller and panacea-agent.
groups:
  - name: panacea
    rules:
      - alert: PanaceaControllerDown
        expr: up{job="panacea-controller"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The controller at {{ $labels.instance }} is not responding"

      - alert: PanaceaPoolDown
        expr: panacea_pool_serving_instances == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No instance of {{ $labels.pool }} is serving"

      - alert: PanaceaRequestsFailing
        expr: rate(panacea_pool_failed_requests_total[5m]) / rate(panacea_pool_requests_total[5m]) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.pool }} get no response"

      - alert: PanaceaPoolShort
        expr: 0 < panacea_pool_serving_instances < panacea_pool_wanted_instances
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pool }} has fewer serving instances than desired"

      - alert: PanaceaRejuvenationWaiting
        # Waiting for capacity is normal, so alert only if the wait is long or a failure is imminent.
        expr: |
          panacea_pool_waiting_instances > 0 and on (instance, pool)
            (min_over_time(panacea_pool_waiting_instances[10m]) > 0 or panacea_instance_remaining_lower_seconds < 600)
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "An instance of {{ $labels.pool }} is due, and is not being rejuvenated"

      - alert: PanaceaServiceCrashed
        expr: increase(panacea_pool_crashes_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "An instance of {{ $labels.pool }} exited unexpectedly"

      - alert: PanaceaBackingOff
        expr: panacea_pool_backing_off == 1
        labels: {severity: warning}
        annotations:
          summary: "Restarts of {{ $labels.pool }} are ineffective and are paused"

      - alert: PanaceaLeakWorse
        expr: |
          increase(panacea_pool_rejuvenations_total[6h]) > 5
            and increase(panacea_pool_rejuvenations_total[6h]) > 3 * increase(panacea_pool_rejuvenations_total[6h] offset 1d)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pool }} needs over three times as many restarts as yesterday"

      - alert: PanaceaPoolProblem
        expr: panacea_pool_problems > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The controller reports a problem with pool {{ $labels.pool }}"

      - alert: PanaceaAgentDisconnected
        expr: panacea_agent_connected == 0 or up{job="panacea-agent"} == 0 or panacea_agents{state="silent"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An agent is disconnected or down, according to {{ $labels.instance }}"

      - alert: PanaceaWebhookFailing
        expr: increase(panacea_webhook_failures_total[15m]) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Webhook {{ $labels.webhook }} keeps failing"

      - alert: PanaceaNoManager
        expr: panacea_federation_has_manager == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The site at {{ $labels.instance }} is isolated from its federation"
