openapi: 3.1.0
info:
  title: doorward serve
  version: "1"
  description: The routes of the daemon. A reader skips the fields that it does not know.
  license: { name: MIT OR Apache-2.0, identifier: MIT OR Apache-2.0 }
servers:
  - url: http://127.0.0.1:9090
security:
  - token: []

paths:
  /healthz:
    get:
      operationId: health
      summary: Whether this node should be sent clients
      security: []
      responses:
        "200":
          description: The doors listen.
          content:
            application/json:
              schema: { type: object, required: [ready], properties: { ready: { const: true } } }
        "503": { $ref: "#/components/responses/Unavailable" }

  /metrics:
    get:
      operationId: metrics
      summary: This node's metrics, for Prometheus
      responses:
        "200":
          description: In the OpenMetrics format.
          content:
            application/openmetrics-text: { schema: { type: string } }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/status:
    get:
      operationId: status
      summary: The node, the halts and every run
      responses:
        "200":
          description: A snapshot. It is given without the database too.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Snapshot" } }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/runs:
    get:
      operationId: listRuns
      summary: Every run that holds a name
      responses:
        "200":
          description: By name.
          content:
            application/json:
              schema: { type: array, items: { $ref: "#/components/schemas/Summary" } }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/runs/{name}:
    parameters: [{ $ref: "#/components/parameters/Name" }]
    put:
      operationId: push
      summary: Start a run, or give it its whole policy again
      requestBody:
        required: true
        content:
          application/json: { schema: { $ref: "#/components/schemas/Push" } }
      responses:
        "200":
          description: It is in force, for open connections too.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Pushed" } }
        "400":
          description: The push is bad, and the run is closed (`policy-invalid`) until a good one comes.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Failure" } }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Absent" }
        "409":
          description: The run was killed or has expired. It holds its name until it is deleted.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Failure" } }
        "503": { $ref: "#/components/responses/Unavailable" }
    get:
      operationId: runStatus
      summary: A run's status
      responses:
        "200":
          description: Its counts are those of all nodes.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Status" } }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "404": { $ref: "#/components/responses/Absent" }
        "503": { $ref: "#/components/responses/Unavailable" }
    delete:
      operationId: endRun
      summary: End a run, seal its record and free its name
      responses:
        "200":
          description: It is sealed.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Ended" } }
        "202":
          description: It has ended, and its seal follows.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Ended" } }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Absent" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/runs/{name}/record:
    parameters: [{ $ref: "#/components/parameters/NameOrId" }]
    get:
      operationId: record
      summary: A run's record, which `doorward verify` takes as it is
      responses:
        "200":
          description: Its chains, one after another, the oldest first.
          content:
            application/jsonl: { schema: { type: string } }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "404": { $ref: "#/components/responses/Absent" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/runs/{name}/evidence:
    parameters: [{ $ref: "#/components/parameters/NameOrId" }]
    get:
      operationId: evidence
      summary: A run's evidence archive, with all of its chains
      responses:
        "200":
          description: Of a live run, it holds the lines so far.
          content:
            application/zip: {}
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "404": { $ref: "#/components/responses/Absent" }
        "409":
          description: A chain is broken or missing, and is not vouched for.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Failure" } }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/runs/{name}/approvals:
    parameters: [{ $ref: "#/components/parameters/Name" }]
    get:
      operationId: runApprovals
      summary: What one run waits for, on any node
      responses:
        "200": { $ref: "#/components/responses/Questions" }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "404": { $ref: "#/components/responses/Absent" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/approvals:
    get:
      operationId: approvals
      summary: What all runs wait for, on any node
      responses:
        "200": { $ref: "#/components/responses/Questions" }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/approvals/{id}:
    parameters: [{ name: id, in: path, required: true, schema: { type: string } }]
    post:
      operationId: answer
      summary: Answer a question
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [answer]
              additionalProperties: false
              properties:
                answer: { enum: [approve, reject] }
                for: { type: string, description: "An approval then covers the like of it for so long, such as `10m`." }
                by: { type: string, description: "For whom the token answers, for the record." }
      responses:
        "200":
          description: The node that asked has the answer.
          content:
            application/json:
              schema:
                type: object
                required: [id, answer]
                properties: { id: { type: string }, answer: { enum: [approve, reject] } }
        "400": { $ref: "#/components/responses/Bad" }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Absent" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/halt:
    post:
      operationId: halt
      summary: Close the doors of some runs, now and for those that are pushed later
      requestBody: { $ref: "#/components/requestBodies/Selector" }
      responses: &selected
        "200": { $ref: "#/components/responses/Selected" }
        "400": { $ref: "#/components/responses/Bad" }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Absent" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/resume:
    post:
      operationId: resume
      summary: Lift the halt that has this selector, or with `all` every halt
      requestBody: { $ref: "#/components/requestBodies/Selector" }
      responses: *selected

  /v1/kill:
    post:
      operationId: kill
      summary: End some runs for good, drop their secrets and seal their records
      requestBody: { $ref: "#/components/requestBodies/Selector" }
      responses:
        "200": { $ref: "#/components/responses/Selected" }
        "400": { $ref: "#/components/responses/Bad" }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Absent" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/revoke:
    post:
      operationId: revoke
      summary: Take a bundle's hosts and credential from every run
      requestBody: { $ref: "#/components/requestBodies/Bundle" }
      responses: &revoked
        "200": { $ref: "#/components/responses/Revoked" }
        "400": { $ref: "#/components/responses/Bad" }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/restore:
    post:
      operationId: restore
      summary: Give a revoked bundle back
      requestBody: { $ref: "#/components/requestBodies/Bundle" }
      responses: *revoked

  /v1/runs/{name}/token:
    parameters: [{ $ref: "#/components/parameters/Name" }]
    post:
      operationId: rotateToken
      summary: Replace a run's token
      requestBody: { $ref: "#/components/requestBodies/Overlap" }
      responses:
        "200":
          description: The old token logs in no more, or only for the overlap. Open connections go on.
          content:
            application/json: { schema: { $ref: "#/components/schemas/ClientSetup" } }
        "400": { $ref: "#/components/responses/Bad" }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Absent" }
        "409":
          description: The run was killed or has expired.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Failure" } }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/events:
    get:
      operationId: events
      summary: The lines of all runs, each exactly once
      parameters:
        - { name: after, in: query, description: "The `next` of the last answer.", schema: { type: string, pattern: "^[0-9]{0,19}$" } }
        - { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 10000, default: 1000 } }
      responses:
        "200":
          description: There are none only if the reader has them all for now.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Events" } }
        "400": { $ref: "#/components/responses/Bad" }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "409":
          description: The cursor is not of this database.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Failure" } }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/usage:
    get:
      operationId: usage
      summary: What runs have spent on models, and how many bytes they sent and received
      parameters:
        - { name: by, in: query, schema: { type: string, pattern: "^(model|host|run|day|label:.+)$", default: model } }
        - { name: since, in: query, description: "Such as `7d`, a day, or a time in UTC.", schema: { type: string }, example: 7d }
        - { name: until, in: query, schema: { type: string }, example: 1h }
        - { name: run, in: query, description: A name., schema: { type: string } }
        - { name: host, in: query, schema: { type: string }, example: example.com }
        - { name: label, in: query, description: "`KEY=VALUE`. Of several, a run must have all.", schema: { type: string }, example: team=web }
      responses:
        "200":
          description: As `doorward usage --json` prints it.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Usage" } }
        "400": { $ref: "#/components/responses/Bad" }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/tokens:
    get:
      operationId: listTokens
      summary: The tokens of the routes, without their secrets
      responses:
        "200":
          description: By name.
          content:
            application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Token" } } }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "503": { $ref: "#/components/responses/Unavailable" }
    post:
      operationId: createToken
      summary: Make a token
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name, role]
              additionalProperties: false
              properties:
                name: { type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$" }
                role: { $ref: "#/components/schemas/Role" }
                labels: { $ref: "#/components/schemas/Texts" }
                expires: { type: string, description: "After so long, such as `30d`.", examples: [30d] }
      responses:
        "200":
          description: Its secret is given only this once.
          content:
            application/json: { schema: { $ref: "#/components/schemas/NewToken" } }
        "400": { $ref: "#/components/responses/Bad" }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "409":
          description: There is a token of that name.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Failure" } }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/tokens/{name}:
    parameters: [{ $ref: "#/components/parameters/Name" }]
    delete:
      operationId: revokeToken
      summary: Make a token stop working
      responses:
        "200":
          description: It works on no node.
          content:
            application/json: { schema: { type: object, required: [name], properties: { name: { type: string } } } }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Absent" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/authority:
    post:
      operationId: rotateAuthority
      summary: Replace the certificate authority, after an overlap of 7 days unless one is given
      requestBody: { $ref: "#/components/requestBodies/Overlap" }
      responses:
        "200":
          description: Clients must have the new bundle by the time that it signs.
          content:
            application/json: { schema: { $ref: "#/components/schemas/NewAuthority" } }
        "400": { $ref: "#/components/responses/Bad" }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/signing-key:
    post:
      operationId: rotateSigningKey
      summary: Replace the key that signs new chains and archives
      responses:
        "200":
          description: Open chains keep their keys.
          content:
            application/json: { schema: { $ref: "#/components/schemas/NewKey" } }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "409":
          description: A variable gives the key.
          content:
            application/json: { schema: { $ref: "#/components/schemas/Failure" } }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/ca.pem:
    get:
      operationId: authority
      summary: The certificate that clients must trust for inspected hosts
      responses:
        "200":
          description: The same on every node. While one is being replaced, there are two.
          content:
            application/x-pem-file: { schema: { type: string } }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/console:
    post:
      operationId: consoleLink
      summary: A path that logs one browser into this node's console
      responses:
        "200":
          description: It works once, within five minutes. The browser has this token's rights.
          content:
            application/json:
              schema: { type: object, required: [path], properties: { path: { type: string } } }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /v1/openapi.yaml:
    get:
      operationId: description
      summary: This file
      responses:
        "200":
          description: As the node has it.
          content:
            application/yaml: { schema: { anyOf: [{ type: string }, { type: object }] } }
        "401": { $ref: "#/components/responses/Unauthenticated" }
        "503": { $ref: "#/components/responses/Unavailable" }

components:
  securitySchemes:
    token: { type: http, scheme: bearer, description: "`DOORWARD_API_TOKEN`, one from `doorward token create`, or an issuer's ID token." }

  parameters:
    Name:
      name: name
      in: path
      required: true
      schema: { type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$" }
    NameOrId:
      name: name
      in: path
      required: true
      description: A run's id, or a name for the newest run that has had it. It may be deleted.
      schema: { type: string }

  requestBodies:
    Selector:
      required: true
      content:
        application/json:
          schema:
            type: object
            minProperties: 1
            maxProperties: 1
            additionalProperties: false
            properties:
              all: { const: true, description: Clients without credentials too. }
              run: { type: string, minLength: 1 }
              labels: { $ref: "#/components/schemas/Texts", minProperties: 1, description: A run must have all of them. }
    Overlap:
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            properties:
              overlap: { type: string, description: "For how long the old one still counts, such as `10m`.", examples: [10m] }
    Bundle:
      required: true
      content:
        application/json:
          schema:
            type: object
            required: [bundle]
            additionalProperties: false
            properties: { bundle: { type: string } }

  responses:
    Bad:
      description: The body or the query is not what the route takes. Nothing has changed.
      content: &failure
        application/json: { schema: { $ref: "#/components/schemas/Failure" } }
    Unauthenticated: { description: The token is missing or wrong or has expired., content: *failure }
    Forbidden: { description: The token's role or labels fall short., content: *failure }
    Absent: { description: "There is no such run, question or token, or not for this token.", content: *failure }
    Unavailable:
      description: >-
        The node drains, has lost its database, or cannot load its own settings. A halt, a kill or a revocation
        may hold on this node without being stored, and then the error says so.
      content: *failure
    Questions:
      description: The oldest first.
      content:
        application/json:
          schema: { type: array, items: { $ref: "#/components/schemas/Question" } }
    Selected:
      description: It is in force.
      content:
        application/json:
          schema:
            type: object
            required: [runs, notes, lagging]
            properties:
              runs: { $ref: "#/components/schemas/Words", description: The names of the runs that it fits now. }
              notes: { $ref: "#/components/schemas/Words" }
              lagging: { $ref: "#/components/schemas/Lagging" }
    Revoked:
      description: It is in force.
      content:
        application/json:
          schema:
            type: object
            required: [bundle, notes, lagging]
            properties:
              bundle: { type: string }
              notes: { $ref: "#/components/schemas/Words" }
              lagging: { $ref: "#/components/schemas/Lagging" }

  schemas:
    Words: { type: array, items: { type: string } }
    Texts: { type: object, additionalProperties: { type: string } }
    Digest: { type: string, pattern: "^(sha256:[0-9a-f]{64})?$", description: Of the effective policy. }
    Lagging: { $ref: "#/components/schemas/Words", description: The nodes that had not put it in force after a second. }

    Failure:
      type: object
      required: [error, hint]
      properties:
        error: { type: string }
        hint: { type: [string, "null"] }

    Push:
      type: object
      required: [policy]
      additionalProperties: false
      properties:
        policy:
          type: [object, string]
          description: >-
            A document, or its text in TOML. It may hold `use`, `mode`, `network`, `limits`, `secrets`,
            `guard.after_untrusted`, and `credentials` whose `from` is `pushed`.
        labels: { $ref: "#/components/schemas/Texts", description: "Left out, they stay as they were." }
        secrets: { $ref: "#/components/schemas/Texts", description: "Never given back. Left out, they stay as they were." }
        trust_path: { type: string, description: Where the client will have `trust_bundle`. It shapes only the answer. }

    ClientSetup:
      type: object
      required: [run, name, token, environment, trust_bundle, lagging]
      properties:
        run: { type: string, description: Its id. }
        name: { type: string }
        token: { type: string, pattern: "^[0-9a-f]+$", description: "The password at the doors, the same until it is replaced." }
        environment: { $ref: "#/components/schemas/Texts", description: All variables that the client needs. }
        trust_bundle: { type: string, description: "The daemon's certificates in PEM, and with `trust_path` the public authorities too." }
        lagging: { $ref: "#/components/schemas/Lagging" }

    Pushed:
      allOf: [{ $ref: "#/components/schemas/ClientSetup" }]
      required: [policy, generation, reason, variables, notes]
      properties:
        policy: { $ref: "#/components/schemas/Digest" }
        generation: { type: integer, minimum: 1 }
        reason: { enum: [first-apply, unchanged, policy-changed, retry-after-failure] }
        variables: { $ref: "#/components/schemas/Texts", description: "Each credential's `placeholder`, with its stand-in." }
        notes: { $ref: "#/components/schemas/Words", description: "What was pushed and has no effect, and any halt." }

    Role: { enum: [viewer, approver, operator, admin] }

    Token:
      type: object
      required: [name, role, labels, created, expires]
      properties:
        name: { type: string }
        role: { $ref: "#/components/schemas/Role" }
        labels: { $ref: "#/components/schemas/Texts" }
        created: { type: string, format: date-time }
        expires: { type: [string, "null"], format: date-time }

    NewToken:
      allOf: [{ $ref: "#/components/schemas/Token" }]
      required: [token]
      properties: { token: { type: string } }

    NewAuthority:
      type: object
      required: [trust_bundle, signs_from, lagging]
      properties:
        trust_bundle: { type: string }
        signs_from: { type: string, format: date-time }
        lagging: { $ref: "#/components/schemas/Lagging" }

    NewKey:
      type: object
      required: [key, keys, lagging]
      properties:
        key: { type: string }
        keys: { $ref: "#/components/schemas/Words" }
        lagging: { $ref: "#/components/schemas/Lagging" }

    Events:
      type: object
      required: [events, next]
      properties:
        events: { type: array, items: { type: object, description: "A line of a record, with its run's `name`." } }
        next: { type: string }

    Sums:
      type: object
      required: [calls, input_tokens, output_tokens, cost_usd, sent, received]
      properties:
        calls: { type: integer }
        input_tokens: { type: integer }
        cache_read_tokens: { type: integer }
        cache_write_tokens: { type: integer }
        output_tokens: { type: integer }
        cost_usd: { type: number }
        unpriced_calls: { type: integer }
        estimated_calls: { type: integer }
        subscription_calls: { type: integer }
        sent: { type: integer }
        received: { type: integer }

    Usage:
      allOf: [{ $ref: "#/components/schemas/Sums" }]
      required: [groups, prices_as_of, uncounted_lines]
      properties:
        groups:
          type: array
          items: { allOf: [{ $ref: "#/components/schemas/Sums" }], required: [key], properties: { key: { type: string } } }
        prices_as_of: { type: string }
        uncounted_lines: { type: integer, description: Those that are not added up yet. }

    Summary:
      type: object
      required: [run, name, state, policy, generation, labels, started, connections]
      properties:
        run: { type: string }
        name: { type: string }
        state: { enum: [enforced, dry-run, halted, policy-invalid, killed, expired] }
        policy: { $ref: "#/components/schemas/Digest" }
        generation: { type: integer }
        labels: { $ref: "#/components/schemas/Texts" }
        started: { type: string, format: date-time }
        connections: { type: integer, description: Open on all nodes. }

    Status:
      allOf: [{ $ref: "#/components/schemas/Summary" }]
      required: [allow, ask, deny, refusals, spent, halted_by, problem, ended_by, chains]
      properties:
        allow: { $ref: "#/components/schemas/Words" }
        ask: { $ref: "#/components/schemas/Words" }
        deny: { $ref: "#/components/schemas/Words" }
        refusals:
          type: array
          items:
            type: object
            required: [target, reason, enforced, count, why, hint]
            properties:
              target: { type: string }
              reason: { type: string }
              detail: { type: string }
              enforced: { type: boolean }
              count: { type: integer }
              why: { type: string }
              hint: { type: [string, "null"] }
        spent:
          type: object
          description: On calls to models, on all nodes.
          required: [cost_usd, tokens]
          properties:
            cost_usd: { type: number }
            tokens: { type: integer }
        halted_by: { type: [string, "null"] }
        problem: { type: [string, "null"] }
        ended_by: { type: [string, "null"] }
        chains:
          type: array
          items:
            type: object
            required: [id, node, sealed]
            properties: { id: { type: string }, node: { type: string }, sealed: { type: boolean } }

    Ended:
      type: object
      required: [run, name, seal, lagging]
      properties:
        run: { type: string }
        name: { type: string }
        seal: { type: [string, "null"], description: The chain that seals it. }
        lagging: { $ref: "#/components/schemas/Lagging" }

    Question:
      type: object
      required: [id, run, name, chain, what, why, host, port, waiting, asked, expires]
      properties:
        id: { type: string }
        run: { type: string }
        name: { type: string }
        chain: { type: string }
        what: { type: string }
        why: { type: string }
        host: { type: string }
        port: { type: integer }
        address: { type: string }
        method: { type: string }
        path: { type: string }
        query: { type: string }
        body: { type: string, description: Its start. }
        credential: { type: string }
        always: { type: "null" }
        waiting: { type: integer }
        asked: { type: string, format: date-time }
        expires: { type: string, format: date-time }

    Snapshot:
      type: object
      required: [version, node, ready, problem, database, other_nodes, key, keys, halts, anonymous, runs]
      properties:
        version: { type: string }
        node: { type: string }
        ready: { type: boolean }
        problem: { type: [string, "null"] }
        database: { enum: [sqlite, postgresql] }
        other_nodes: { $ref: "#/components/schemas/Words" }
        key: { type: string, description: "The public key, as `doorward verify --key` takes it." }
        keys: { $ref: "#/components/schemas/Words", description: "That, and those before it." }
        halts:
          type: object
          required: [all, runs, labels, revoked]
          properties:
            all: { type: boolean }
            runs: { $ref: "#/components/schemas/Words" }
            labels: { type: array, items: { $ref: "#/components/schemas/Texts" } }
            revoked: { $ref: "#/components/schemas/Words" }
        anonymous:
          anyOf: [{ $ref: "#/components/schemas/Summary" }, { type: "null" }]
          description: A token with labels gets none.
        runs: { type: array, items: { $ref: "#/components/schemas/Summary" } }
