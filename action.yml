name: doorward
description: Runs a step that can reach only what a policy allows, and seals a record of what it did.
inputs:
  run:
    description: The step's script, for bash.
    required: true
  policy:
    description: A policy file. A repository's doorward.toml counts only if it is named here.
  ceiling:
    description: Files that bound the policy, one a line.
  use:
    description: Bundles, one a line.
  allow:
    description: Rules, one a line.
  write:
    description: Paths that are writable beside the repository, one a line.
  dry-run:
    description: Let through what no rule names, and record it.
    default: "false"
  working-directory:
    description: Where the script starts.
    default: .
  apparmor:
    description: Load doorward's AppArmor profile with sudo, on a runner that would otherwise get the weaker sandbox.
    default: "true"
  release:
    description: The tag of the release to download if doorward is not on PATH. Without it, the action's own.
outputs:
  evidence:
    description: The path of the run's evidence archive.
    value: ${{ steps.run.outputs.evidence }}
  key:
    description: The public key that verifies it.
    value: ${{ steps.run.outputs.key }}
runs:
  using: composite
  steps:
    - shell: bash
      run: command -v doorward || "$GITHUB_ACTION_PATH/packaging/action/install.sh"
      env:
        GH_TOKEN: ${{ github.token }}
        REPOSITORY: ${{ github.action_repository || github.repository }}
        RELEASE: ${{ inputs.release || github.action_ref }}
    - shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/action/apparmor.sh"'
      env:
        INPUT_APPARMOR: ${{ inputs.apparmor }}
    - id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      run: '"$GITHUB_ACTION_PATH/packaging/action/step.sh"'
      env:
        INPUT_RUN: ${{ inputs.run }}
        INPUT_POLICY: ${{ inputs.policy }}
        INPUT_CEILING: ${{ inputs.ceiling }}
        INPUT_USE: ${{ inputs.use }}
        INPUT_ALLOW: ${{ inputs.allow }}
        INPUT_WRITE: ${{ inputs.write }}
        INPUT_DRY_RUN: ${{ inputs.dry-run }}
