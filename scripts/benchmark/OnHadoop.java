import java.io.IOException;
import java.util.Arrays;
import java.util.StringTokenizer;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.*;
import org.apache.hadoop.mapreduce.*;
import org.apache.hadoop.mapreduce.lib.input.*;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.partition.*;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;
import org.apache.hadoop.util.GenericOptionsParser;

/** The main workloads on Hadoop's local runner: [-D name=value]... WORKLOAD INPUT OUTPUT. */
public class OnHadoop {
  public static class Words extends Mapper<Object, Text, Text, IntWritable> {
    private final Text word = new Text();
    private final IntWritable one = new IntWritable(1);

    @Override
    public void map(Object offset, Text line, Context out) throws IOException, InterruptedException {
      for (StringTokenizer words = new StringTokenizer(line.toString()); words.hasMoreTokens(); ) {
        word.set(words.nextToken());
        out.write(word, one);
      }
    }
  }

  public static class SumAndCount implements Writable {
    double sum;
    long count;

    @Override
    public void write(java.io.DataOutput out) throws IOException {
      out.writeDouble(sum);
      WritableUtils.writeVLong(out, count);
    }

    @Override
    public void readFields(java.io.DataInput in) throws IOException {
      sum = in.readDouble();
      count = WritableUtils.readVLong(in);
    }

    static SumAndCount of(Iterable<SumAndCount> states) {
      SumAndCount all = new SumAndCount();
      for (SumAndCount state : states) {
        all.sum += state.sum;
        all.count += state.count;
      }
      return all;
    }
  }

  public static class Floats extends Mapper<Text, Text, Text, SumAndCount> {
    private final SumAndCount state = new SumAndCount();

    @Override
    public void map(Text key, Text value, Context out) throws IOException, InterruptedException {
      state.sum = Double.parseDouble(value.toString());
      state.count = 1;
      out.write(key, state);
    }
  }

  public static class AddStates extends Reducer<Text, SumAndCount, Text, SumAndCount> {
    @Override
    public void reduce(Text key, Iterable<SumAndCount> states, Context out)
        throws IOException, InterruptedException {
      out.write(key, SumAndCount.of(states));
    }
  }

  public static class Mean extends Reducer<Text, SumAndCount, Text, DoubleWritable> {
    @Override
    public void reduce(Text key, Iterable<SumAndCount> states, Context out)
        throws IOException, InterruptedException {
      SumAndCount all = SumAndCount.of(states);
      out.write(key, new DoubleWritable(all.sum / all.count));
    }
  }

  public static class Integers extends Mapper<Text, Text, Text, IntWritable> {
    private final IntWritable number = new IntWritable();

    @Override
    public void map(Text key, Text value, Context out) throws IOException, InterruptedException {
      number.set(Integer.parseInt(value.toString()));
      out.write(key, number);
    }
  }

  public static class Median extends Reducer<Text, IntWritable, Text, IntWritable> {
    private int[] held = new int[64];

    @Override
    public void reduce(Text key, Iterable<IntWritable> values, Context out)
        throws IOException, InterruptedException {
      int count = 0;
      for (IntWritable value : values) {
        if (count == held.length) held = Arrays.copyOf(held, 2 * count);
        held[count++] = value.get();
      }
      Arrays.sort(held, 0, count);
      out.write(key, new IntWritable(held[(count - 1) / 2]));
    }
  }

  public static class Keys extends Mapper<Text, Text, Text, NullWritable> {
    @Override
    public void map(Text line, Text rest, Context out) throws IOException, InterruptedException {
      out.write(line, NullWritable.get());
    }
  }

  public static void main(String[] given) throws Exception {
    Configuration settings = new Configuration();
    String[] args = new GenericOptionsParser(settings, given).getRemainingArgs();
    settings.set(KeyValueLineRecordReader.KEY_VALUE_SEPARATOR, ",");
    Job job = Job.getInstance(settings);
    FileInputFormat.addInputPath(job, new Path(args[1]));
    FileOutputFormat.setOutputPath(job, new Path(args[2]));
    job.setInputFormatClass(KeyValueTextInputFormat.class);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(IntWritable.class);
    switch (args[0]) {
      case "wordcount" -> {
        boolean smallFiles = settings.getBoolean("benchmark.small.files", false);
        job.setInputFormatClass(smallFiles ? CombineTextInputFormat.class : TextInputFormat.class);
        job.setMapperClass(Words.class);
        job.setCombinerClass(IntSumReducer.class);
        job.setReducerClass(IntSumReducer.class);
      }
      case "mean" -> {
        job.setMapperClass(Floats.class);
        job.setMapOutputValueClass(SumAndCount.class);
        job.setCombinerClass(AddStates.class);
        job.setReducerClass(Mean.class);
        job.setOutputValueClass(DoubleWritable.class);
      }
      case "median" -> {
        job.setMapperClass(Integers.class);
        job.setReducerClass(Median.class);
      }
      case "sort" -> {
        job.setMapperClass(Keys.class);
        job.setOutputValueClass(NullWritable.class);
        job.setPartitionerClass(TotalOrderPartitioner.class);
        Path cuts = new Path(settings.get("hadoop.tmp.dir"), "cuts");
        TotalOrderPartitioner.setPartitionFile(job.getConfiguration(), cuts);
        InputSampler.writePartitionFile(job, new InputSampler.SplitSampler<Text, Text>(10_000));
      }
      default -> throw new IllegalArgumentException("There is no workload " + args[0]);
    }
    if (!job.waitForCompletion(false)) System.exit(1);
    long bytes = job.getCounters().findCounter(TaskCounter.MAP_OUTPUT_MATERIALIZED_BYTES).getValue();
    System.out.println("{\"wire_bytes\": " + bytes + "}");
  }
}
