"""Every test also runs under the shim alone, without root, but for these. Each is named by the start of its id."""

STATIC = "a static program does not load the shim"
INBOUND = "what a watched server answers to another host is not inspected"

# The shim cannot stop these. They run, and must fail.
NOT_STOPPED = {
    "test_lineage.py::test_an_agent_under_a_wrapper": "only the kernel can be told of another agent",
    "test_confine.py::test_services_": "hiding a socket takes root",
    "test_confine.py::test_a_later_login": "hiding a socket takes root",
    "test_confine.py::test_a_sandbox_of_its_own": "hiding a socket takes root",
    "test_confine.py::test_the_resolvers_files": "hiding a socket takes root",
    "test_opens.py::test_read_then_upload[open": STATIC,
    "test_opens.py::test_read_then_upload[32-bit open": STATIC,
    "test_opens.py::test_file_created_then_read": STATIC,
    "test_opens.py::test_path_longer_than_path_max": "the shim cannot resolve a path of over 4,096 bytes",
    "test_inbound.py::test_a_secret_is_not_served": INBOUND,
    "test_inbound.py::test_a_derived_file_is_not_served": INBOUND,
    "test_inbound.py::test_a_server_that_has_read_its_settings": INBOUND,
    "test_record.py::test_the_agent_can_read_only_certificates": "without root, the agent's user owns the vault",
}

NOT_APPLICABLE = {
    "test_confine.py::test_a_service_can_be_allowed": "without root, every service is in reach",
    "test_confine.py::test_status_says": "without root, every service is in reach",
    "test_confine.py::test_dockers_group": "without root, every service is in reach",
    "test_confine.py::test_the_cgroup_cannot": "there is no cgroup",
    "test_watch.py": "only root can watch a cgroup",
    "test_scan.py": "it needs no guard",
    "test_shim.py": "it chooses its sensor itself",
    "test_bad_input.py::test_cannot_start": "it chooses its user itself",
    "test_run.py::test_leaves_no_cgroup": "there is no cgroup",
    "test_run.py::test_the_command_stays_under": "there is no cgroup",
    "test_run.py::test_root_does_not": "it is about root",
    "test_run.py::test_the_user_defaults_to_sudos_caller": "it is about root",
}
