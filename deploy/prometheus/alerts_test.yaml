# promtool test rules alerts_test.yaml
# Each case has a series that must fire, and one that must not.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="panacea-controller",instance="a"}', values: 0x30}
      - {series: 'up{job="panacea-controller",instance="b"}', values: 1x30}
    alert_rule_test:
      - alertname: PanaceaControllerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: panacea-controller, instance: a}
            exp_annotations: {summary: "The controller at a is not responding"}
  - interval: 1m
    input_series:
      - {series: 'panacea_pool_serving_instances{pool="web"}', values: 1 0x30}
      - {series: 'panacea_pool_serving_instances{pool="restarting"}', values: 1x3 0 0 1x20}
    alert_rule_test:
      - alertname: PanaceaPoolDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, pool: web}
            exp_annotations: {summary: "No instance of web is serving"}
  - interval: 1m
    input_series:
      - {series: 'panacea_pool_requests_total{pool="web"}', values: 0+1000x30}
      - {series: 'panacea_pool_failed_requests_total{pool="web"}', values: 0+50x30}
      - {series: 'panacea_pool_requests_total{pool="well"}', values: 0+1000x30}
      - {series: 'panacea_pool_failed_requests_total{pool="well"}', values: 0+1x30}
    alert_rule_test:
      - alertname: PanaceaRequestsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, pool: web}
            exp_annotations: {summary: "5% of the requests to web get no response"}
  - interval: 1m
    input_series:
      - {series: 'panacea_pool_serving_instances{pool="web"}', values: 2x30}
      - {series: 'panacea_pool_wanted_instances{pool="web"}', values: 3x30}
      - {series: 'panacea_pool_serving_instances{pool="down"}', values: 0x30}
      - {series: 'panacea_pool_wanted_instances{pool="down"}', values: 3x30}
    alert_rule_test:
      - alertname: PanaceaPoolShort
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, pool: web}
            exp_annotations: {summary: "web has fewer serving instances than desired"}
  - interval: 1m
    input_series:
      - {series: 'panacea_pool_waiting_instances{pool="web"}', values: 1x30}
      - {series: 'panacea_pool_waiting_instances{pool="brief"}', values: 0x12 1x18}
      - {series: 'panacea_pool_waiting_instances{pool="near"}', values: 0x12 1x18}
      - {series: 'panacea_instance_remaining_lower_seconds{pool="near", id="vm/a"}', values: 200x30}
    alert_rule_test:
      - alertname: PanaceaRejuvenationWaiting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, pool: web}
            exp_annotations: {summary: "An instance of web is due, and is not being rejuvenated"}
          - exp_labels: {severity: warning, pool: near}
            exp_annotations: {summary: "An instance of near is due, and is not being rejuvenated"}
  - interval: 1m
    input_series:
      - {series: 'panacea_pool_crashes_total{pool="web"}', values: 3x10 4x20}
      - {series: 'panacea_pool_crashes_total{pool="well"}', values: 3x30}
    alert_rule_test:
      - alertname: PanaceaServiceCrashed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, pool: web}
            exp_annotations: {summary: "An instance of web exited unexpectedly"}
  - interval: 1m
    input_series:
      - {series: 'panacea_pool_backing_off{pool="web"}', values: 1x30}
      - {series: 'panacea_pool_backing_off{pool="well"}', values: 0x30}
    alert_rule_test:
      - alertname: PanaceaBackingOff
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, pool: web}
            exp_annotations: {summary: "Restarts of web are ineffective and are paused"}
  - interval: 1m
    input_series:
      - {series: 'panacea_pool_rejuvenations_total{pool="web"}', values: 0+0.01x1440 15+0.1x400}
      - {series: 'panacea_pool_rejuvenations_total{pool="steady"}', values: 0+0.1x1840}
    alert_rule_test:
      - alertname: PanaceaLeakWorse
        eval_time: 30h
        exp_alerts:
          - exp_labels: {severity: warning, pool: web}
            exp_annotations: {summary: "web needs over three times as many restarts as yesterday"}
  - interval: 1m
    input_series:
      - {series: 'panacea_pool_problems{pool="web"}', values: 1x30}
      - {series: 'panacea_pool_problems{pool="well"}', values: 0x30}
    alert_rule_test:
      - alertname: PanaceaPoolProblem
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, pool: web}
            exp_annotations: {summary: "The controller reports a problem with pool web"}
  - interval: 1m
    input_series:
      - {series: 'panacea_agent_connected{instance="vm1"}', values: 0x30}
      - {series: 'panacea_agent_connected{instance="vm2"}', values: 1x30}
      - {series: 'panacea_agents{instance="a",state="silent"}', values: 0x30}
    alert_rule_test:
      - alertname: PanaceaAgentDisconnected
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: vm1}
            exp_annotations: {summary: "An agent is disconnected or down, according to vm1"}
  - interval: 1m
    input_series:
      - {series: 'panacea_webhook_failures_total{webhook="0"}', values: 0+0.2x40}
      - {series: 'panacea_webhook_failures_total{webhook="1"}', values: 0x20 1x20}
    alert_rule_test:
      - alertname: PanaceaWebhookFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, webhook: "0"}
            exp_annotations: {summary: "Webhook 0 keeps failing"}
  - interval: 1m
    input_series:
      - {series: 'panacea_federation_has_manager{instance="a"}', values: 0x30}
      - {series: 'panacea_federation_has_manager{instance="b"}', values: 1x8 0 1x20}
    alert_rule_test:
      - alertname: PanaceaNoManager
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The site at a is isolated from its federation"}
