# For a Prefect server and work pool of your own. From the project's root:
#   prefect deploy --prefect-file deploy/prefect.yaml --all
name: mmr

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $MMR_PROJECT }}" # where the pool's workers find flows/; the training image sets it

deployments:
  - name: gate
    entrypoint: flows/retrain.py:retrain_job
    parameters:
      job: gate.toml
    schedules:
      - cron: "0 2 * * *"
        timezone: Europe/London
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    work_pool:
      name: mmr
