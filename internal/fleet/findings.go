package fleet

// Findings are what an agent observes of a run besides its resource use.
type Findings struct {
	Notices []Notice `json:"notices,omitempty"`
	// ChildFailures counts the run's child processes that exited abnormally or were OOM-killed.
	ChildFailures ChildFailures `json:"child_failures,omitzero"`
	HeapCheck     HeapCheck     `json:"heap_check,omitzero"`
}

// Notice is a lasting condition that needs an operator, and that a restart would not correct.
type Notice struct {
	Code NoticeCode `json:"code"`
	// Message has the figures and the fix.
	Message string `json:"message"`
}

// NoticeCode identifies a kind of Notice.
type NoticeCode string

// The notice codes.
const (
	NoticeUnmeasuredRuntime NoticeCode = "unmeasured_runtime"
	NoticeHeapAboveLimit    NoticeCode = "heap_above_memory_limit"
	NoticeSharedLimit       NoticeCode = "shared_limit"
	NoticeLowHeadroom       NoticeCode = "low_headroom"
)

// ChildFailures counts the failures of a run's child processes, and describes the latest.
type ChildFailures struct {
	Count  int       `json:"count"`
	Kill   KillCause `json:"kill,omitempty"`
	Detail string    `json:"detail,omitempty"`
}

// HeapCheck is the state of the forced collection that tells garbage from a leak.
type HeapCheck struct {
	// Pending means that the heap reading may be garbage, and that a collection would pause the
	// instance for too long to run while it serves.
	Pending bool `json:"pending,omitempty"`
	// Garbage means that the latest forced collection showed no growth of the live heap.
	Garbage bool `json:"garbage,omitempty"`
	// BytesBefore and BytesAfter are the heap's occupancy around that collection.
	BytesBefore float64 `json:"bytes_before,omitempty"`
	BytesAfter  float64 `json:"bytes_after,omitempty"`
}
