# Every site's controller. compose.yaml sets the site's name, and how it joins, in the environment.
site: paris
federation: {}
pools:
  - name: shop
    listen: :8080
    slo: 250ms
    share: {send_to: [paris, dublin, milan]}
