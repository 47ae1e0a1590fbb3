// Reads the limit that control groups put on this process's CPU time.
#ifndef TALLOW_RUNTIME_CPU_QUOTA_H
#define TALLOW_RUNTIME_CPU_QUOTA_H

// In CPUs, rounded up, or INT_MAX if there is none. `proc` is a folder like "/proc/self".
int cpu_quota(const char *proc);

#endif
