-- The kinds of work that are made of pairs. `workload` is `leasedog bench`'s name for it.
local function work(name, title, workload, lanes, processes)
  return { name = name, title = title, workload = workload, lanes = lanes, processes = processes }
end

return {
  pipelined = work("pipelined", "1,024 pairs in flight", "pipelined", 1024, 1),
  sequential = work("sequential", "One pair at a time", "sequential", 1, 1),
  contended = work("contended", "One name, 64 waiters in a process", "contended", 64, 1),
  processes = work("processes", "One name, 4 processes of 16", "contended", 16, 4),
}
