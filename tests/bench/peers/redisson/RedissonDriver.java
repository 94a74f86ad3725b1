import com.sun.management.OperatingSystemMXBean;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.LongAdder;
import java.util.stream.Collectors;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** Drives Redisson for the comparison. tests/bench/driver.lua has the protocol. */
public final class RedissonDriver {
  private final RedissonClient redisson;
  private final String work;
  private final boolean usesThreads;
  private final String prefix;
  private final int lanes;
  private final int names;
  private final long endNanos;

  private final CountDownLatch busyLanes;
  private final LongAdder ops = new LongAdder();
  private final LongAdder opsInTime = new LongAdder();
  private final AtomicInteger nextName = new AtomicInteger();
  private final Map<Long, LongAdder> latencies = new ConcurrentHashMap<>();

  private RedissonDriver(RedissonClient redisson, String[] order) {
    this.redisson = redisson;
    work = order[0];
    usesThreads = order[1].equals("threads");
    prefix = order[2];
    // Redisson does not pipeline, so more requests than connections only queue in the client.
    int mostLanes = Map.of("async", 1 << 30, "async-32", 32).getOrDefault(order[1], 128);
    lanes = Math.min(Integer.parseInt(order[3]), mostLanes);
    names = Integer.parseInt(order[4]);
    endNanos = System.nanoTime() + Long.parseLong(order[5]) * 1_000_000;
    busyLanes = new CountDownLatch(lanes);
  }

  private RLock lockNumber(int number) {
    return redisson.getLock(prefix + Integer.toString(100_000_000 + number % names).substring(1));
  }

  private static Void die(Throwable error) {
    error.printStackTrace();
    Runtime.getRuntime().halt(1);
    return null;
  }

  /** Returns whether there is time for another pair. */
  private boolean record(long askedNanos, long grantedNanos) {
    long doneNanos = System.nanoTime();
    long micros = ((work.equals("pairs") ? doneNanos : grantedNanos) - askedNanos) / 1000;
    int shift = Math.max(57 - Long.numberOfLeadingZeros(micros), 0);
    latencies.computeIfAbsent(micros >> shift << shift, bucket -> new LongAdder()).increment();
    ops.increment();
    if (doneNanos < endNanos) {
      opsInTime.increment();
    } else {
      busyLanes.countDown();
    }
    return doneNanos < endNanos;
  }

  private void repeatBlocking(RLock lock) {
    long askedNanos;
    long grantedNanos;
    do {
      askedNanos = System.nanoTime();
      lock.lock();
      grantedNanos = System.nanoTime();
      lock.unlock();
    } while (record(askedNanos, grantedNanos));
  }

  private void repeatAsync(RLock lock, long owner) {
    long askedNanos = System.nanoTime();
    lock.lockAsync(owner).thenRun(() -> {
      long grantedNanos = System.nanoTime();
      lock.unlockAsync(owner).thenRun(() -> {
        if (record(askedNanos, grantedNanos)) repeatAsync(lock, owner);
      }).exceptionally(RedissonDriver::die);
    }).exceptionally(RedissonDriver::die);
  }

  /** Under overload a request may time out; that lock is then simply not kept. */
  private void takeNext() {
    int number = nextName.getAndIncrement();
    if (number >= names || System.nanoTime() >= endNanos) {
      busyLanes.countDown();
      return;
    }
    lockNumber(number).lockAsync(1).whenComplete((nothing, error) -> {
      if (error == null) ops.increment();
      takeNext();
    });
  }

  private void startLane(int lane) {
    if (work.equals("take")) {
      takeNext();
    } else if (usesThreads) {
      new Thread(() -> repeatBlocking(lockNumber(lane))).start();
    } else {
      repeatAsync(lockNumber(lane), lane + 1);
    }
  }

  private static long cpuMicros() {
    return ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class).getProcessCpuTime()
        / 1000;
  }

  private static long jitMillis() {
    return ManagementFactory.getCompilationMXBean().getTotalCompilationTime();
  }

  private String measure() throws InterruptedException {
    long cpuBefore = cpuMicros();
    long jitBefore = jitMillis();
    long startNanos = System.nanoTime();
    for (int lane = 0; lane < lanes; lane++) startLane(lane);
    long patienceNanos = work.equals("take") ? endNanos - startNanos : Long.MAX_VALUE;
    busyLanes.await(patienceNanos, TimeUnit.NANOSECONDS);
    return String.format(
        "{\"ops\":%s,\"ops_in_time\":%s,\"elapsed_us\":%s,\"cpu_us\":%s,\"jit_ms\":%s,"
            + "\"latencies\":{%s}}",
        ops, opsInTime, (System.nanoTime() - startNanos) / 1000,
        cpuMicros() - cpuBefore, jitMillis() - jitBefore,
        latencies.entrySet().stream()
            .map(bucket -> "\"" + bucket.getKey() + "\":" + bucket.getValue())
            .collect(Collectors.joining(",")));
  }

  private static RedissonClient connect(String port, long leaseMillis) {
    Config config = new Config();
    config.useSingleServer().setAddress("redis://127.0.0.1:" + port);
    config.setCheckLockSyncedSlaves(false); // There is no replica to wait for.
    config.setLockWatchdogBatchSize(1000); // Batches go one after another; 100 fall behind sooner.
    if (leaseMillis > 0) config.setLockWatchdogTimeout(leaseMillis);
    return Redisson.create(config);
  }

  private static String liveBytes() {
    System.gc();
    return "{\"bytes\":" + ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed() + "}";
  }

  public static void main(String[] arguments) throws Exception {
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> die(error));
    Map<Long, RedissonClient> clientsByLease = new HashMap<>();
    BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = orders.readLine()) != null; ) {
      String[] order = line.split(" ");
      RedissonClient redisson = clientsByLease.computeIfAbsent(
          Long.parseLong(order[6]), lease -> connect(arguments[0], lease));
      System.out.println(switch (order[0]) {
        case "memory" -> liveBytes();
        case "drop" -> {
          clientsByLease.values().remove(redisson);
          redisson.shutdown();
          yield "{}";
        }
        default -> new RedissonDriver(redisson, order).measure();
      });
    }
    Runtime.getRuntime().halt(0);
  }
}
