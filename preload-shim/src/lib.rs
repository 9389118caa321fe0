//! Sentinel's sensor for hosts with no root or no eBPF. It reports and redirects; it decides nothing.
