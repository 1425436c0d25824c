<?xml version="1.0" encoding="UTF-8"?>
<!-- Only lists ActiveMQ's jars. Artemis comes as its own distribution. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>stowlog</groupId>
  <artifactId>stowlog-peers</artifactId>
  <version>0.1.0</version>
  <packaging>pom</packaging>
  <properties>
    <activemq.version>6.3.3</activemq.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.apache.activemq</groupId>
      <artifactId>activemq-kahadb-store</artifactId>
      <version>${activemq.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.activemq</groupId>
      <artifactId>activemq-stomp</artifactId>
      <version>${activemq.version}</version>
    </dependency>
  </dependencies>
</project>
