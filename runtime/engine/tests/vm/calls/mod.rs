//! The conformance suite: calls that must go the same way on every back end.
//! The KVM test host runs those named `core_…`, on QEMU with KVM and on Firecracker.

mod confinement;
mod files;
mod hostile;
mod jail;
mod kvm_host;
mod network;
mod ordinary;
mod pipeline;
mod pool;
mod preparation;
mod shares;
mod snapshots;
