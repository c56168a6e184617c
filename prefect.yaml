# `prefect deploy --all` registers the pipeline with the work pool `prismclip`.
# Its workers need prismclip installed, and access to the config, the data and the store.
name: prismclip
pull: []

deployments:
  - name: full-run
    description: Runs what the store lacks for a config file. Give absolute paths.
    entrypoint: flows.pipeline.pipeline
    work_pool:
      name: prismclip
