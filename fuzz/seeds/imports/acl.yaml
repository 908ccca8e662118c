version: v1
services:
  - name: a
    action: report
    allowed_domains: [a.example]
global_deny_list: [b.example]
